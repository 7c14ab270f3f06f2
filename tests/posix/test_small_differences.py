"""Rare calls on a spilled name, and calls by another user, get the answers that a native file gets."""

import errno
import os

import pytest
from harness import stand_in
from harness.box import PRELOAD, SHM
from harness.segments import env_for, produce

OTHER = 1234
PATH = "/dev/shm/frames"
for_each_backing = pytest.mark.parametrize("backing", ["memfd", "tmpfs"])

ON_A_FOLDER = ["os.listdir({})", "os.chdir({})", "os.open({}, os.O_DIRECTORY)"]
ON_ANY_PATH = [
    *(f"os.{call}({{}})" for call in ("stat", "lstat", "unlink", "readlink", "statvfs", "listxattr", "utime")),
    *(f"os.open({{}}, os.{flags})" for flags in ("O_RDONLY", "O_PATH", "O_CREAT | os.O_WRONLY")),
    "c('access', {}, os.R_OK)",
    "os.chmod({}, 0o600)",
    "os.chown({}, -1, -1)",
    "os.truncate({}, 0)",
    "os.rename({}, '/dev/shm/new')",
    "os.link({}, '/dev/shm/new')",
    "os.pathconf({}, 'PC_NAME_MAX')",
    "c('inotify_add_watch', c('inotify_init'), {}, 2)",
]
CALLS = {
    "it is no folder": [call.format(PATH.encode()) for call in ON_A_FOLDER],
    "a path goes on past it": [
        call.format(f"{PATH}{rest}".encode()) for call in ON_A_FOLDER + ON_ANY_PATH for rest in ("/", "/x")
    ],
    "its file system": [f"os.pathconf('{PATH}', 'PC_NAME_MAX')", f"os.statvfs('{PATH}')"],
    "a watch": [f"c('inotify_add_watch', c('inotify_init'), b'{PATH}', {mask})" for mask in (2, 0x1000002, 0x2000002)],
    "a new name that is none": [
        f"os.{call}('{PATH}', '{to}')" for call in ("link", "rename") for to in ("", ".", "..")
    ],
}


def answers(box, where, calls, user, mode):
    env = env_for(box, where)
    produce(box.peer(env), where, mode=mode)
    asker = box.peer(env, user=user, cwd=SHM)
    return {call: errno.errorcode.get(asker.errno_of("evaluate", f"{call} and None"), "done") for call in calls}


@pytest.mark.parametrize("user, mode", [(None, 0o644), (OTHER, 0o644), (OTHER, 0o600)], ids=["own", "other", "barred"])
@pytest.mark.parametrize("subject", CALLS)
@for_each_backing
def test_the_answers_are_a_native_files(box, backing, subject, user, mode):
    native, ours = (answers(box, where, CALLS[subject], user, mode) for where in ("native", backing))
    assert not (wrong := {call: (ours[call], native[call]) for call in native if ours[call] != native[call]}), str(
        wrong
    )


@for_each_backing
def test_another_users_watch_sees_a_write(box, backing):
    env = env_for(box, backing)
    watcher, producer = box.peer(env, user=OTHER), box.peer(env)
    produce(producer, backing)
    # The kernel reports nothing that is done through the description that `memfd_create` gave.
    fd, watches = producer.shm_open("frames"), watcher.c("inotify_init1", os.O_NONBLOCK)
    watcher.c("inotify_add_watch", watches, PATH.encode(), 2)
    producer.pwrite(fd, b"new", 0)
    assert watcher.read(watches, 64)


@pytest.mark.parametrize("link", [SHM / "current", "outside"], ids=["beside it", "outside"])
@pytest.mark.parametrize("where", ["native", "memfd", "tmpfs"])
def test_chown_through_a_link_gives_the_name_away_too(box, where, link):
    env = env_for(box, where)
    heir, owner = box.peer(env, user=OTHER), box.peer(env)
    produce(owner, where)
    owner.symlink(PATH, str(link))
    assert heir.errno_of("unlink", PATH) == errno.EPERM
    owner.chown(str(link), OTHER, OTHER)
    assert (heir.stat(PATH).st_uid, owner.lstat(str(link)).st_uid) == (OTHER, 0)
    heir.unlink(PATH)


@pytest.mark.parametrize(
    "name", [".", "..", "", "a/b", "n" * 255, "n" * 256], ids=lambda name: name[:3] + str(len(name))
)
@pytest.mark.parametrize("lack", stand_in.LACKS)
def test_an_odd_name_with_no_shm(box, lack, name):
    def answers(peer):
        return [peer.errno_of("shm_open", f"/{name}", os.O_RDWR | flags) for flags in (os.O_CREAT, 0)]

    stand_in.private_tmp(box)
    stand_in.FOLDER.mkdir(0o755)
    native = answers(box.peer({}))
    box.shm("64m")
    stand_in.spoil_shm(box, lack)
    assert answers(box.peer()) == native


@pytest.mark.parametrize("names", ["", "**"], ids=["no setting", "everything"])
@pytest.mark.parametrize(
    "target, path", [("missing", "name/"), ("missing/", "name"), ("name", "name"), ("a/b", "name")]
)
def test_creating_through_a_link_that_leads_nowhere_returns(box, target, path, names):
    os.symlink(target, SHM / "name")
    native = box.run("touch", f"{SHM}/{path}")
    ours = box.run("touch", f"{SHM}/{path}", env={**PRELOAD, "SHMSPILL_NAMES": names}, timeout=30)
    assert (ours.returncode, ours.stderr) == (1, native.stderr) and os.listdir(SHM) == ["name"]
