"""To a preloaded process a spilled name is a file. Each test runs on native files too, which shows that it is right."""

import errno
import fcntl
import json
import os
import signal
import stat
import struct

import pytest
from harness import COMMAND, supplies
from harness.box import PRELOAD, SHM, backing_of, eventually
from harness.system import with_own_tmpfs

ALICE, BOB = 1001, 1002
CREATE = os.O_CREAT | os.O_RDWR
SCENARIOS = "stats hard_links read_links real_paths listings walks nested_walks attributes streams".split()
ALL_PASSED = "OK\n" * len(SCENARIOS)

on_both_backings = pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
natively_too = pytest.mark.parametrize("backing", ["native", "memfd", "tmpfs"])


def everything(box, backing):
    return {} if backing == "native" else {**box.backing(backing), "SHMSPILL_NAMES": "**"}


def write(peer, path, data=b"bytes", mode=0o644):
    peer.write(fd := peer.open(str(path), CREATE, mode), data)
    return fd


@natively_too
def test_every_call_sees_a_file(box, backing):
    state = "native" if backing == "native" else "spilled"
    done = box.ok(supplies.build("looks_like_a_file.c"), state, env=everything(box, backing))
    assert (done.stdout, done.stderr) == (ALL_PASSED, "")
    box.assert_nothing_remains()


@on_both_backings
def test_no_hook_uses_the_heap_unless_its_glibc_function_does(box, backing):
    program = supplies.build("looks_like_a_file.c", "-DWATCH_HEAP", output="watch_heap")
    native = box.ok(program, "native").stdout
    spilled = box.ok(program, "spilled", env={**everything(box, backing), "SHMSPILL_LOG": "debug"}).stdout
    assert "lutimes" not in native and "realpath(path, NULL)" in native
    assert set(spilled.splitlines()) <= set(native.splitlines())


@pytest.fixture
def portable():
    return supplies.build_portable("looks_like_a_file.c", "-no-pie")


@on_both_backings
def test_on_old_glibc(box, old, portable, backing):
    """There, `dlsym` finds a `realpath` that refuses NULL, and an `nftw` without FTW_ACTIONRETVAL."""
    assert box.ok(*old.loader, portable, "spilled", env={**everything(box, backing), **old.env}).stdout == ALL_PASSED
    box.assert_nothing_remains()


@pytest.fixture
def for_arm():
    return supplies.build_portable("looks_like_a_file.c", "-no-pie", arch="aarch64")


@on_both_backings
def test_on_aarch64(box, arm, for_arm, backing):
    env = {**everything(box, backing), "LD_PRELOAD": ""}
    assert box.ok(*arm.loader, for_arm, "spilled", env=env, privileged=True).stdout == ALL_PASSED
    box.assert_nothing_remains()


def test_a_segment_looks_like_a_file_with_no_setting(box):
    box.peer().make("ucx_shm_posix_a", b"bytes")
    assert (SHM / "ucx_shm_posix_a").is_symlink()
    script = "cd /dev/shm; ls -A; find . -type f -size -2; realpath -e ucx_shm_posix_a; mv ucx_shm_posix_a $HOME"
    assert (
        box.ok("sh", "-ec", script, env=PRELOAD).stdout
        == "ucx_shm_posix_a\n./ucx_shm_posix_a\n/dev/shm/ucx_shm_posix_a\n"
    )
    box.assert_nothing_remains()
    assert (box.tmp / "ucx_shm_posix_a").read_bytes() == b"bytes"


def can_fopen(peer, path, mode):
    return peer.c("fopen", os.fsencode(path), mode) != 0


@natively_too
def test_another_user_can_do_exactly_what_the_mode_allows(box, backing):
    env = everything(box, backing)
    alice, bob = box.peer(env, user=ALICE), box.peer(env, user=BOB)
    alice.umask(0)
    alice.mkdir("/dev/shm/hers", 0o755)
    for mode in 0o600, 0o644, 0o666:
        for path in f"/dev/shm/{mode:o}", f"/dev/shm/hers/{mode:o}":
            fd, may_read, may_write = write(alice, path, mode=mode), bool(mode & 4), bool(mode & 2)
            assert backing_of_file(alice, fd) == backing
            assert bob.stat(path) == bob.lstat(path) == alice.fstat(fd)
            assert [bob.access(path, what) for what in (os.F_OK, os.R_OK, os.W_OK)] == [True, may_read, may_write]
            assert [can_fopen(bob, path, what) for what in (b"r", b"r+")] == [may_read, may_write]
            assert (
                bob.errno_of("truncate", path, 2) == bob.errno_of("utime", path) == (0 if may_write else errno.EACCES)
            )
            assert bob.errno_of("chmod", path, 0o777) == bob.errno_of("lchown", path, BOB, BOB) == errno.EPERM
            assert bob.errno_of("readlink", path) == errno.EINVAL
            assert bob.c_into("realpath", 4096, path.encode(), ...).startswith(path.encode() + b"\0")
            assert alice.fstat(fd).st_size == (2 if may_write else 5)


def backing_of_file(peer, fd):
    return backing_of(peer.where(fd).replace(f"/shmspill-u{peer.getuid():x}", ""))


@natively_too
def test_another_container_can_do_all_that_the_owner_can(box, backing):
    env = everything(box, backing)
    owner, other = box.peer(env), box.peer_in_other_container(env)
    owner.mkdir("/dev/shm/set")
    fd = write(owner, "/dev/shm/set/a")
    assert backing_of_file(owner, fd) == backing
    for size, (folder, path) in enumerate([("/", "/dev/shm/set/a"), ("/dev/shm/set", "a")]):
        other.chdir(folder)
        other.chmod(path, 0o640 + size)
        other.truncate(path, size)
        other.utime(path, (size, size), follow_symlinks=False)
        about = owner.fstat(fd)
        assert (stat.S_IMODE(about.st_mode), about.st_size, about.st_mtime) == (0o640 + size, size, size)
        assert other.stat(path) == other.lstat(path) == about
        assert other.access(path, os.R_OK | os.W_OK) and can_fopen(other, path, b"r") and can_fopen(other, path, b"a")
        assert other.c_into("realpath", 4096, path.encode(), ...).startswith(b"/dev/shm/set/a\0")
    assert other.evaluate("[each.is_file(follow_symlinks=False) for each in os.scandir()]") == [True]


@natively_too
def test_a_second_open_keeps_the_record_locks_of_the_process(box, backing):
    """SQLite relies on it. Closing any descriptor of the file, as the library might, would drop them."""
    env, path = everything(box, backing), "/dev/shm/a.db"
    holder, rival = box.peer(env), box.peer(env)
    whole_file = struct.pack("hh28x", fcntl.F_WRLCK, os.SEEK_SET)
    holder.c("fcntl", write(holder, path), fcntl.F_SETLK, whole_file)
    for flags in os.O_RDONLY, CREATE, CREATE | os.O_TRUNC, os.O_RDWR | os.O_NOFOLLOW:
        last = holder.open(path, flags)
    assert holder.errno_of("open", path, CREATE | os.O_EXCL) == errno.EEXIST and can_fopen(holder, path, b"a+")
    for name, *more in ("lstat",), ("access", os.R_OK), ("chmod", 0o600), ("truncate", 9), ("link", "/dev/shm/b"):
        getattr(holder, name)(path, *more)
    fd = rival.open(path, os.O_RDWR)
    assert rival.errno_of("c", "fcntl", fd, fcntl.F_SETLK, whole_file) == errno.EAGAIN
    holder.close(last)
    rival.c("fcntl", fd, fcntl.F_SETLK, whole_file)


def wait_for_a_time_after(box, moment):
    """File systems take their times from a coarse clock."""
    assert eventually(lambda: os.utime(box.tmp) or box.tmp.stat().st_ctime_ns > moment)


@natively_too
@pytest.mark.parametrize("container", ["same", "other"])
def test_giving_and_taking_names_changes_the_ctime_and_no_other_time(box, backing, container):
    env = everything(box, backing)
    owner = box.peer(env)
    peer = owner if container == "same" else box.peer_in_other_container(env)
    fd = write(owner, "/dev/shm/a")
    assert backing_of_file(owner, fd) == backing
    write(owner, "/dev/shm/other")
    peer.chdir(str(SHM))
    for call, *names, name_left in [
        ("link", "a", "b", "a"),
        ("rename", "b", "c", "a"),
        ("unlink", "a", "c"),
        ("link", "c", "d", "d"),
        ("shm_unlink", "c", "d"),
        ("link", "d", "e", "d"),
        ("rename", "other", "e", "d"),
        ("rename", "d", "f", "f"),
    ]:
        before = owner.fstat(fd)
        wait_for_a_time_after(box, before.st_ctime_ns)
        getattr(peer, call)(*names)
        after = owner.fstat(fd)
        assert peer.stat(name_left).st_ctime_ns == after.st_ctime_ns > before.st_ctime_ns, (call, names)
        assert (after.st_atime_ns, after.st_mtime_ns) == (before.st_atime_ns, before.st_mtime_ns)


@natively_too
def test_other_symbolic_links_are_left_alone_even_with_two_names(box, backing):
    peer = box.peer(everything(box, backing))
    fd = write(peer, "/dev/shm/file")
    for folder in SHM, box.tmp:
        for number, target in enumerate(["/dev/shm/file", "/missing", f"/proc/{peer.getpid()}/fd/{fd}"]):
            (link := folder / f"link{number}").symlink_to(target)
            os.link(link, folder / f"link{number}-again", follow_symlinks=False)
            peer.utime(str(link), (1, 1), follow_symlinks=False)
            assert link.lstat().st_mtime == 1 != peer.fstat(fd).st_mtime
            assert peer.lstat(str(link)) == link.lstat() and peer.readlink(str(link)) == target
            assert peer.c_into("readlink", 3, bytes(link), ..., 3) == target[:3].encode()
            assert peer.errno_of("open", str(link), os.O_NOFOLLOW) == errno.ELOOP
        assert peer.evaluate(f"sum(each.is_symlink() for each in os.scandir('{folder}'))") == 6


def test_a_file_that_is_lost_is_not_copied_as_a_link_over_its_backup(box):
    env = everything(box, "memfd")
    box.ok("sh", "-ec", "mkdir /dev/shm/set; echo bytes >/dev/shm/set/a; cp -a /dev/shm/set .", env=env)
    (keeper,) = box.keepers()
    os.kill(keeper, signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    box.fails("tar", "-C", SHM, "-cf", "set.tar", "set", env=env)
    box.ok("tar", "-xf", "set.tar")
    assert "cannot read symbolic link" in box.fails("cp", "-a", "/dev/shm/set", "other", env=env)
    assert (box.tmp / "set/a").read_text() == "bytes\n"
    box.ok("rm", "-r", "/dev/shm/set", env=env)


def test_a_file_that_is_out_of_reach_is_not_moved_as_a_link(box):
    """The mover has something else at the path of SHMSPILL_DIR, as another container may."""
    env = everything(box, "tmpfs")
    box.ok("sh", "-c", "echo bytes >/dev/shm/a", env=env)
    said = box.fails(*with_own_tmpfs(box.folders[0]), "mv", "/dev/shm/a", "moved", env=env, privileged=True)
    assert "cannot read symbolic link" in said and (SHM / "a").read_text() == "bytes\n"


@on_both_backings
def test_status_and_clean_see_the_truth_when_preloaded(box, backing):
    env = everything(box, backing)
    box.ok("sh", "-ec", "mkdir /dev/shm/set; echo 1 >/dev/shm/set/a; echo 22 >/dev/shm/b", env=env)

    def segments():
        found = json.loads(box.ok(COMMAND, "status", "--json", env=env).stdout)["segments"]
        return [(each["name"], each["state"]) for each in found]

    assert segments() == [("/dev/shm/b", "live"), ("/dev/shm/set/a", "live")]
    box.ok(COMMAND, "clean", env=env)
    assert (SHM / "set/a").read_text() == "1\n"
    for path in SHM / "b", SHM / "set/a":
        if backing == "tmpfs":
            path.resolve().unlink()
    for keeper in box.keepers():
        os.kill(keeper, signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    assert segments() == [("/dev/shm/b", "dead"), ("/dev/shm/set/a", "dead")]
    done = box.ok(COMMAND, "clean", env=env)
    assert "/dev/shm/set/a" in done.stdout and done.stderr == ""
    (SHM / "set").rmdir()
    box.assert_nothing_remains()
