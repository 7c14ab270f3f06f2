"""SHMSPILL_NAMES='**' makes all of /dev/shm large, and a listed name spills however it is made."""

import errno
import os
import random
import signal
import stat
import struct
import sys
from pathlib import Path

import pytest
from harness import COMMAND, MIB, PROGRAMS, docker, supplies
from harness.box import SHM, eventually, warnings
from test_looks_like_a_file import ALICE, BOB, backing_of_file, everything, natively_too, on_both_backings, write

STAFF = 2000
RESOLVE_NO_XDEV, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH, RESOLVE_IN_ROOT = 1, 4, 8, 16


def make_source(source):
    """75 MB, with the things that a careless copy loses."""
    (source / "train/cat").mkdir(parents=True)
    for number in range(3):
        (source / f"train/cat/{number}.bin").write_bytes(random.randbytes(MIB) * 25)
    for name, mode in {"labels": 0o640, "notes": 0o644, "run me": 0o755, "fixed": 0o444, ".secret": 0o600}.items():
        (source / name).write_text(f"{name}\n")
        (source / name).chmod(mode)
    (source / "empty").touch()
    (source / "latest").symlink_to("train")
    os.link(source / "labels", source / "train/labels")
    for number, path in enumerate(sorted(source.rglob("*"))):
        os.utime(path, ns=(0, 10**18 + number * 1_000_000_007), follow_symlinks=False)


@pytest.mark.parametrize("more", [False, True], ids=["basic", "with rsync and sqlite3"])
def test_real_tools_work_as_on_a_large_native_folder(box, more):
    for tool in ["rsync", "sqlite3"] * more:
        supplies.tool(tool, tool)
    make_source(box.tmp / "source")
    script = PROGRAMS / "real_tools.sh", sys.executable, *["more"] * more
    assert "No space left on device" in box.fails(*script)
    box.shm("1g")
    native = box.ok(*script).stdout
    assert native.endswith("== left: \n") and ("== rsync, second\n==" in native) == more
    for backing in "memfd", "tmpfs":
        box.shm("64m")
        done = box.ok(*script, env=everything(box, backing))
        assert done.stdout.splitlines() == native.splitlines() and done.stderr == "", (backing, done.stderr)
        box.assert_nothing_remains()


def create_every_way(box, env, *arguments, into, cwd=None):
    """Returns which calls made a spilled file in the folder `into`, and which a native one."""
    ways = box.ok(supplies.build("create_every_way.c"), *arguments, env=env, cwd=cwd or box.tmp, umask=0o027)
    assert ways.stderr == "" and "openat" in ways.stdout
    spilled, native = [], []
    for way in ways.stdout.split():
        (path,) = into.glob(f"?-{way}")
        assert path.read_text() == way and stat.S_IMODE(path.stat().st_mode) == (0o600 if way == "mkstemp" else 0o640)
        (spilled if path.is_symlink() else native).append(way)
    box.ok("rm", *into.glob("?-*"), env=env)
    return spilled, native


@on_both_backings
@pytest.mark.parametrize("names", ["**", "f-*,set/**"])
def test_a_listed_name_spills_by_every_call_and_every_path(box, backing, names):
    env = {**box.backing(backing), "SHMSPILL_NAMES": names}
    inside = Path("set", *["a deep folder"] * 40)
    (deep := SHM / inside).mkdir(parents=True)
    (box.tmp / "door").symlink_to(SHM)
    for folder, cwd, *arguments in [
        (SHM, None, "/dev/shm/f-"),
        (SHM, SHM, "f-"),
        (SHM, None, "/dev//shm/set/../f-"),
        (SHM, None, "f-", SHM),
        (deep, None, f"{deep}/f-"),
        (deep, deep.parent, "./a deep folder/f-"),
        (deep, None, f"{box.tmp}/door/{inside}/f-"),
        (deep, None, f"{inside}/f-", "door"),
    ]:
        native = create_every_way(box, env, *arguments, into=folder, cwd=cwd)[1]
        # A file with no name yet spills only if its whole folder is listed.
        is_folder_listed = names == "**" or folder == deep
        assert [way for way in native if is_folder_listed or "tmpfile" not in way] == [], arguments
    box.ok("rm", "-r", SHM / "set")
    box.assert_nothing_remains()


@on_both_backings
def test_unlisted_and_excluded_names_and_those_on_a_disk_stay_where_they_are(box, backing):
    env = box.backing(backing)
    for folder in SHM / "keep", SHM / "other", box.tmp / "disk":
        folder.mkdir()
    (SHM / "away").symlink_to(box.tmp / "disk")
    for names, folder in ("**,!keep/**", "keep"), ("keep/**", "other"), ("**", "away"):
        for arguments in [SHM / folder / "f-"], ["f-", SHM / folder]:
            assert create_every_way(box, {**env, "SHMSPILL_NAMES": names}, *arguments, into=SHM / folder)[0] == []


@on_both_backings
def test_semaphores_sockets_pipes_and_links_stay_native(box, backing):
    peer = box.peer(everything(box, backing))
    assert peer.c("sem_open", b"/turn", os.O_CREAT, 0o600, 1) != 0
    peer.evaluate("socket.socket(socket.AF_UNIX).bind('/dev/shm/socket')")
    peer.mkfifo("/dev/shm/pipe")
    peer.symlink(str(box.tmp / "target"), "/dev/shm/link")
    for name in "pipe", "link":
        write(peer, SHM / name)
    assert peer.c("fopen", b"/dev/shm/pipe", b"w") != 0
    kinds = {path.name: stat.filemode(path.lstat().st_mode)[0] for path in SHM.iterdir()}
    assert kinds == {"sem.turn": "-", "socket": "s", "pipe": "p", "link": "l"}
    assert (box.tmp / "target").read_text() == "bytes"


@on_both_backings
def test_openat2_opens_a_spilled_file_and_still_keeps_its_restrictions(box, backing):
    env = everything(box, backing)
    (SHM / "set").mkdir()
    write(box.peer(env), "/dev/shm/set/a")
    (SHM / "set/link").symlink_to("a")
    peer = box.peer(env)
    folder = peer.open("/dev/shm/set", os.O_PATH)

    def call(path, resolve, flags=os.O_RDONLY):
        return "openat2", folder, path, struct.pack("3Q", flags, 0, resolve), 24

    for resolve in 0, RESOLVE_NO_XDEV, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH, RESOLVE_IN_ROOT:
        assert peer.read(peer.c(*call(b"a", resolve)), 9) == b"bytes"
    assert peer.read(peer.c(*call(b"/../a", RESOLVE_IN_ROOT)), 9) == b"bytes"
    assert peer.errno_of("c", *call(b"link", RESOLVE_NO_SYMLINKS)) == errno.ELOOP
    assert peer.errno_of("c", *call(b"/dev/shm/set/a", RESOLVE_IN_ROOT)) == errno.ENOENT
    for path in b"../set/a", b"/dev/shm/set/a", b"../new":
        assert peer.errno_of("c", *call(path, RESOLVE_BENEATH, os.O_CREAT)) == errno.EXDEV
    assert not (SHM / "new").exists()


@on_both_backings
def test_every_mode_of_fopen_and_freopen_does_what_it_natively_does(box, backing):
    command = supplies.build("stream_modes.c"), "/dev/shm/file"
    native, done = box.ok(*command), box.ok(*command, env={**everything(box, backing), "SHMSPILL_LOG": "info"})
    assert done.stdout.splitlines() == native.stdout.splitlines() and done.stderr.count("spilled to") > 50
    box.assert_nothing_remains()


@natively_too
def test_freopen_can_write_to_a_file_that_the_umask_makes_read_only(box, backing):
    peer = box.peer(everything(box, backing), user=ALICE)
    peer.umask(0o277)
    assert peer.evaluate("libc.freopen(b'/dev/shm/log', b'w', ctypes.c_void_p.in_dll(libc, 'stderr'))") != 0
    peer.write(2, b"bytes")
    assert (SHM / "log").read_text() == "bytes" and (SHM / "log").stat().st_mode == 0o100400


def acl(user):
    """The owner and `user` may read and write. The group may do nothing, although the mode's group bits say rw."""
    entries = (1, 6, -1), (2, 6, user), (4, 0, -1), (16, 6, -1), (32, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@natively_too
def test_a_new_file_gets_its_group_and_mode_from_its_own_folder_and_the_umask(box, backing):
    env = everything(box, backing)
    # With `**` every spill file would be in a subfolder of SHMSPILL_DIR.
    bob, root = box.peer(env, user=BOB), box.peer({**env, "SHMSPILL_NAMES": "a*,shared/*"})
    # What SHMSPILL_DIR would pass on must not count.
    for folder in box.folders:
        os.chown(folder, 0, BOB)
        folder.chmod(0o3777)
        os.setxattr(folder, "system.posix_acl_default", acl(BOB))
    (shared := SHM / "shared").mkdir()
    os.chown(shared, 0, STAFF)
    shared.chmod(0o2775)
    for umask in 0o002, 0o027, 0o277:
        root.umask(umask)
        for folder, group in (SHM, 0), (shared, STAFF):
            fd = write(root, path := folder / f"a{umask}", mode=0o660)
            about = root.fstat(fd)
            assert (stat.S_IMODE(about.st_mode), about.st_gid) == (0o660 & ~umask, group)
            assert backing_of_file(root, fd) == backing and bob.errno_of("open", str(path), os.O_RDONLY) == errno.EACCES


@natively_too
def test_a_folders_default_acl_decides_who_may_read(box, backing):
    env = everything(box, backing)
    alice, bob, root = box.peer(env, user=ALICE), box.peer(env, user=BOB), box.peer(env)
    (shared := SHM / "shared").mkdir()
    os.chown(shared, 0, BOB)
    shared.chmod(0o2755)
    os.setxattr(shared, "system.posix_acl_default", acl(ALICE))
    assert backing_of_file(root, write(root, shared / "a", mode=0o666)) == backing
    assert [peer.errno_of("open", f"{shared}/a", os.O_RDWR) for peer in (alice, bob)] == [0, errno.EACCES]


@on_both_backings
def test_a_spilled_file_is_no_more_readable_than_its_name(box, backing):
    env = everything(box, backing)
    script = "cd /dev/shm; mkdir -m 700 hers; mkdir open; echo public >open/a; echo secret >hers/a"
    box.ok("sh", "-ec", f"{script}; echo secret >b; mv b hers", env=env, user=ALICE, umask=0o022)
    assert [(path.is_symlink(), path.stat().st_mode) for path in (SHM / "hers").iterdir()] == [(True, 0o100644)] * 2
    assert box.ok("cat", "/dev/shm/open/a", env=env, user=BOB).stdout == "public\n"
    assert "Permission denied" in box.fails("cat", "/dev/shm/hers/a", env=env, user=BOB)
    # Without the library, Bob sees the hidden entries too, such as the link to the keeper's folder.
    # He then tries all that he has seen, both ways.
    seen = box.run("find", SHM, *box.folders, "!", "-type", "d", user=BOB).stdout.splitlines()
    assert [path for path in seen if not path.endswith("-current")] == ["/dev/shm/open/a"]
    assert "secret" not in box.run("grep", "-Rsh", "-D", "skip", ".", SHM, *box.folders, user=BOB).stdout
    box.ok("rm", "-r", "/dev/shm/hers", "/dev/shm/open", env=env, user=ALICE)
    box.assert_nothing_remains()


@on_both_backings
@pytest.mark.parametrize("sweep", ["clean", "the next spill"])
def test_nothing_remains_of_files_that_were_removed_without_the_library(box, backing, sweep):
    env = everything(box, backing)
    box.ok("sh", "-ec", "mkdir -p /dev/shm/a/b; for n in 1 2 3; do echo $n >/dev/shm/a/b/$n; done", env=env)
    assert len(box.leftovers()) > 1
    box.ok("rm", "-r", "/dev/shm/a")
    box.ok(*((COMMAND, "clean") if sweep == "clean" else ("sh", "-ec", ">/dev/shm/c; rm /dev/shm/c")), env=env)
    box.assert_nothing_remains()


@on_both_backings
def test_a_process_without_the_library_sees_a_link_and_its_mv_takes_only_that(box, backing):
    env = everything(box, backing)
    box.ok("sh", "-c", "echo bytes >/dev/shm/a", env=env)
    assert box.ok("stat", "-c", "%F", "/dev/shm/a").stdout == "symbolic link\n"
    assert ".shmspill-" in box.ok("ls", "-A", SHM).stdout and box.ok("cat", "/dev/shm/a").stdout == "bytes\n"
    box.ok("cp", "-L", "/dev/shm/a", "copied")
    box.ok("mv", "/dev/shm/a", "moved")
    box.ok(COMMAND, "clean", env=env)
    box.assert_nothing_remains()
    assert (box.tmp / "moved").is_symlink() and not (box.tmp / "moved").exists()
    assert (box.tmp / "copied").read_text() == "bytes\n"


def test_the_files_end_with_the_keeper(box):
    env = everything(box, "memfd")
    holder = box.peer(env)
    holder.mkdir("/dev/shm/set")
    fd = write(holder, "/dev/shm/set/a")
    (keeper,) = box.keepers()
    os.kill(keeper, signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    said = box.fails("cat", "/dev/shm/set/a", env=env)
    assert "No such file or directory" in said and len(warnings(said)) == 1
    assert holder.pread(fd, 9, 0) == b"bytes" and holder.listdir("/dev/shm/set") == []


@pytest.mark.full
@on_both_backings
@pytest.mark.parametrize("limit", [(), ("prlimit", "--nofile=1024:1024")], ids=["usual limit", "1024 descriptors"])
def test_100_000_files_are_written_read_and_removed(box, backing, limit):
    env, program = everything(box, backing), (*limit, sys.executable, "-S", PROGRAMS / "many_files.py")
    assert "No space left on device" in box.fails(*program, "write", 100_000)
    box.shm("64m")
    for task in "write", "read":
        assert box.ok(*program, task, 100_000, env=env, timeout=600).stderr == ""
    assert box.free() > 63 * MIB
    if backing == "memfd":
        assert len(box.held()) == 100_000
    else:
        assert box.free(*box.folders) <= 4096 * MIB - 100_000 * 4096
    box.ok(*limit, "rm", "-r", "/dev/shm/many", env=env)
    # A memfd's memory is free once nothing holds it, and the keepers were the last.
    box.assert_nothing_remains()
    assert [box.free(folder) for folder in box.folders] == [4096 * MIB] * (backing == "tmpfs")


def stream_past_the_limit(containers, *options):
    """Writes 400 MB in a container of 200. Returns the writer's words and status, and whether the kernel killed."""
    script = "dd if=/dev/zero of=/dev/shm/stream bs=1M count=400 status=none; echo status $?"
    done = containers.run(("--memory", "200m", "--memory-swap", "200m", *options), "sh", "-c", script)
    return done, docker.call("inspect", "--format={{.State.OOMKilled}}", containers.names[-1]).stdout == "true\n"


@pytest.mark.outside
def test_a_file_streamed_past_the_memory_limit_is_an_oom_kill_as_with_a_large_shm_size(containers):
    for options in ("--shm-size", "1g"), (*docker.preload(), "-e", "SHMSPILL_NAMES=**"):
        done, was_killed = stream_past_the_limit(containers, *options)
        assert was_killed and (done.returncode == 137 or "status 137" in done.stdout), done.stdout


@pytest.mark.outside
def test_a_folder_smaller_than_the_memory_limit_makes_that_an_error(containers):
    folder = "--tmpfs", "/spill:size=120m", "-e", "SHMSPILL_DIR=/spill"
    done, was_killed = stream_past_the_limit(containers, *docker.preload(), "-e", "SHMSPILL_NAMES=**", *folder)
    assert not was_killed and "No space left on device\nstatus 1\n" in done.stdout, done.stdout
