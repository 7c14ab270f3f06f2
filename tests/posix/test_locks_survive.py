"""Closing any descriptor of a file drops the process's record locks on it. So the library must never close one."""

import errno
import os

import pytest
from harness import MIB, stand_in
from harness.box import BACKINGS, PRELOAD, SHM
from harness.moves import TOO_LARGE, place
from harness.segments import NAME, env_for, name_for, produce

# None of these closes anything. `p` is the path, `n` the name, and `fd` the descriptor that has the lock.
BY_NAME = [
    *(f"shm_open(n, os.{flags})" for flags in ("O_RDWR", "O_RDONLY", "O_RDWR | os.O_CREAT", "O_RDWR | os.O_TRUNC")),
    "shm_open(n, os.O_RDWR | os.O_CREAT | os.O_EXCL)",
    "os.fstat(fd)",
    "os.fchmod(fd, 0o640)",
    "os.fchown(fd, 0, 0)",
    f"os.ftruncate(fd, {2 * TOO_LARGE})",
    f"os.posix_fallocate(fd, 0, {2 * MIB})",
    "map_without_duplicate(fd, 4096)",
    "os.fstatvfs(fd)",
    "os.open(f'/proc/self/fd/{fd}', os.O_RDWR)",
    f"make('another', size={TOO_LARGE}), shm_unlink('another')",
]
BY_PATH = [
    *(f"os.open(p, os.{flags})" for flags in ("O_RDONLY", "O_WRONLY | os.O_APPEND", "O_RDWR | os.O_NOFOLLOW")),
    *(f"os.open(p, os.{flags})" for flags in ("O_WRONLY | os.O_CREAT | os.O_TRUNC", "O_TRUNC", "O_DIRECTORY")),
    "os.close(os.open(p, os.O_PATH))",
    "c('creat', p, 0o600)",
    *(f"libc.fopen(p, b'{mode}')" for mode in ("r", "r+", "w", "a", "wx", "re")),
    "os.stat(p), os.lstat(p), os.access(p, os.W_OK), os.statvfs(p), os.pathconf(p, 'PC_NAME_MAX')",
    "libc.realpath(p, None), [each.stat() for each in os.scandir('/dev/shm')]",
    "c('inotify_add_watch', c('inotify_init'), p, 2)",
    f"os.truncate(p, {2 * MIB})",
    f"os.truncate(p, {3 * TOO_LARGE})",
    "os.chmod(p, 0o644), os.chown(p, 0, 0), os.utime(p)",
    "os.listxattr(p), os.setxattr(p, 'user.a', b'1'), os.removexattr(p, 'user.a')",
    "os.link(p, p + b'2'), os.unlink(p + b'2')",
    "c('linkat', -100, b'/proc/self/fd/%d' % fd, -100, p + b'3', 0x400), os.unlink(p + b'3')",
    "os.rename(p, p + b'2'), os.rename(p + b'2', p)",
]


def lock(peer, fd):
    return peer.errno_of("c", "lockf", fd, os.F_TLOCK, 0)


def calls_that_drop_the_lock(holder, rival, name, calls):
    fd, theirs, guilty = holder.shm_open(name), rival.shm_open(name), []
    holder.evaluate(f"globals().update(fd={fd}, n={name!r}, p={bytes(SHM / name)!r})")
    for call in *calls, "shm_unlink(n)":
        assert lock(holder, fd) == 0
        holder.errno_of("evaluate", f"({call}) and None")
        if lock(rival, theirs) != errno.EAGAIN:
            guilty.append(call)
            rival.c("lockf", theirs, os.F_ULOCK, 0)
    return guilty


def test_the_check_sees_a_lock_that_is_dropped(box):
    (SHM / "table").touch()
    closing = "os.close(shm_open(n))"
    assert calls_that_drop_the_lock(box.peer({}), box.peer({}), "table", [*BY_NAME, *BY_PATH, closing]) == [closing]


@pytest.mark.parametrize("holder", ["peer", "peer_in_other_container"])
@pytest.mark.parametrize("backing", BACKINGS)
def test_on_a_spilled_file(box, backing, holder):
    env, name = env_for(box, backing), name_for(backing)
    producer = box.peer(env)
    produce(producer, backing, name)
    assert not (guilty := calls_that_drop_the_lock(getattr(box, holder)(env), producer, name, BY_NAME + BY_PATH)), str(
        guilty
    )


def test_on_a_file_that_stays_in_shm(box):
    (SHM / "table").touch()
    assert not (guilty := calls_that_drop_the_lock(box.peer(), box.peer(), "table", BY_NAME + BY_PATH)), str(guilty)


@pytest.mark.parametrize("lack", stand_in.LACKS)
def test_in_the_stand_in_folder(box, lack):
    stand_in.without_shm(box, lack)
    rival = box.peer()
    rival.make("table", b"row")
    assert not (guilty := calls_that_drop_the_lock(box.peer(), rival, "table", BY_NAME)), str(guilty)


@pytest.mark.parametrize("loss", ["its name is removed without the library", "its creator has ended"])
def test_when_its_holder_sweeps_the_folder(box, loss):
    env, name = env_for(box, "tmpfs"), NAME if "creator" in loss else "frames"
    creator, holder, rival = (box.peer(env) for _ in range(3))
    produce(creator, "tmpfs", name)
    fd, theirs = holder.shm_open(name), rival.shm_open(name)
    assert lock(holder, fd) == 0
    creator.exit()
    if "name" in loss:
        for link in SHM.iterdir():
            link.unlink()
    produce(holder, "tmpfs", "another")
    assert lock(rival, theirs) == errno.EAGAIN


def test_on_a_spill_file_whose_folder_is_full(box):
    """It would move on to a memfd, were it not locked."""
    env = {**PRELOAD, "SHMSPILL_DIR": box.folder(size="128m")}
    holder, rival = box.peer(env), box.peer(env)
    fd = produce(holder, "tmpfs")
    assert lock(holder, fd) == 0
    holder.ftruncate(fd, 2 * TOO_LARGE)
    assert place(holder, fd) == "tmpfs" and lock(rival, rival.shm_open("frames")) == errno.EAGAIN
