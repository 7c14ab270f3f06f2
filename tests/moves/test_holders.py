"""A file never moves while anything else holds it, and the attempt leaves no trace."""

import errno
import fcntl
import os
import struct
from os import O_APPEND, O_CREAT, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, SEEK_CUR

import pytest
from harness import selection, supplies
from harness.box import PRELOAD, SHM, figure, warnings
from harness.moves import TOO_LARGE, place

PATH = "/dev/shm/table"
WRITE_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


# Each of these holds the file, and returns a function that reads its first bytes and one that lets go.
def other_process(box, peer, fd, env=PRELOAD, flags=O_RDWR, start="peer"):
    other = getattr(box, start)(env)
    theirs = other.open(PATH, flags)
    return lambda: other.pread(theirs, 3, 0), lambda: other.close(theirs)


def reader_without_the_library(box, peer, fd):
    return other_process(box, peer, fd, {}, O_RDONLY)


def reader_in_another_container(box, peer, fd):
    return other_process(box, peer, fd, PRELOAD, O_RDONLY, "peer_in_other_container")


def second_open(box, peer, fd):
    second = peer.open(PATH, O_RDONLY)
    return lambda: peer.pread(second, 3, 0), lambda: peer.close(second)


def duplicate(box, peer, fd):
    second = peer.dup(fd)
    return lambda: peer.pread(second, 3, 0), lambda: peer.close(second)


def forked_child(box, peer, fd):
    child = peer.fork_idle_child()

    def read():
        with open(f"/proc/{child}/fd/{fd}", "rb") as file:
            return file.read(3)

    return read, lambda: (peer.kill(child, 9), peer.waitpid(child, 0))


def mapping(box, peer, fd):
    """Python's own mmap would keep a duplicate of the descriptor."""
    address = peer.map_without_duplicate(fd, 4096)
    return lambda: peer.evaluate(f"ctypes.string_at({address}, 3)"), lambda: peer.c("munmap", address, 4096)


def mapping_of_a_peer_that_has_closed_it(box, peer, fd):
    other = box.peer()
    theirs = other.open(PATH, O_RDONLY)
    held = mapping(box, other, theirs)
    other.close(theirs)
    return held


def descriptor_in_flight(box, peer, fd):
    other = box.peer()
    peer.listen()
    peer.send_fd(other.listen(), fd)
    return lambda: other.pread(other.receive_fd(), 3, 0), other.exit


HOLDERS = [
    *(other_process, reader_without_the_library, reader_in_another_container, second_open, duplicate, forked_child),
    *(mapping, mapping_of_a_peer_that_has_closed_it, descriptor_in_flight),
]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_file_stays_until_its_other_holder_lets_go(box, holder):
    peer = box.peer()
    fd = peer.make("table", b"old")
    read, let_go = holder(box, peer, fd)
    assert peer.errno_of("posix_fallocate", fd, 0, TOO_LARGE) == errno.ENOSPC
    peer.ftruncate(fd, TOO_LARGE)
    peer.pwrite(fd, b"new", 0)
    assert place(peer, fd) == "native" and read() == b"new"
    (warning,) = warnings(peer.stderr())
    assert "already shared or mapped" in warning
    let_go()
    peer.ftruncate(fd, 2 * TOO_LARGE)
    assert place(peer, fd) == "memfd" and box.peer().contents("table") == b"new"


@pytest.mark.parametrize("name", ["psm_a", "torch_1_2_3", "nccl-a"])
@pytest.mark.parametrize("holder", ["second open", "duplicate"])
def test_a_known_segment_needs_the_same_proof(box, name, holder):
    peer = box.peer({**PRELOAD, "SHMSPILL_MIN_FREE": 0})
    fd = peer.make(name)
    second = peer.dup(fd) if holder == "duplicate" else peer.shm_open(name)
    for each in fd, second:
        peer.ftruncate(each, TOO_LARGE)
    peer.pwrite(fd, b"one", 0)
    assert peer.pread(second, 3, 0) == b"one"


LOCKS = {
    "flock": "flock({fd}, fcntl.LOCK_EX)",
    "shared flock": "flock({fd}, fcntl.LOCK_SH)",
    "record lock": f"fcntl.fcntl({{fd}}, fcntl.F_SETLK, {WRITE_LOCK})",
    "OFD lock": f"fcntl.fcntl({{fd}}, fcntl.F_OFD_SETLK, {WRITE_LOCK})",
}


@pytest.mark.parametrize("flags", [O_RDWR, O_WRONLY], ids=["read-write", "write-only"])
@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_that_was_taken_before_sizing_still_excludes(box, lock, flags):
    peer, other = box.peer(), box.peer()
    fd = peer.open(PATH, O_CREAT | flags)
    peer.evaluate(LOCKS[lock].format(fd=fd))
    peer.ftruncate(fd, TOO_LARGE)
    rival = LOCKS[lock.removeprefix("shared ")].format(fd=other.open(PATH, O_RDWR))
    assert other.errno_of("evaluate", rival) == errno.EAGAIN
    assert place(peer, fd) == "native" and "because it is locked" in peer.stderr()
    peer.close(fd)
    other.evaluate(rival)


def test_the_programs_own_lease_is_kept(box):
    peer = box.peer()
    fd = peer.make("table")
    peer.c("fcntl", fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    peer.ftruncate(fd, TOO_LARGE)
    assert place(peer, fd) == "native" and peer.c("fcntl", fd, fcntl.F_GETLEASE) == fcntl.F_WRLCK
    with pytest.raises(BlockingIOError):
        os.open(PATH, O_RDONLY | O_NONBLOCK)
    # The program asked to be told of openers, and does not handle the signal.
    assert peer.process.wait(20) == -29


@pytest.mark.parametrize("flags", [O_RDWR, O_WRONLY | O_APPEND | O_NONBLOCK], ids=["read-write", "write-only"])
@pytest.mark.parametrize("holder", [other_process, duplicate, forked_child, descriptor_in_flight])
def test_a_refused_move_leaves_the_descriptor_as_it_was(box, holder, flags):
    peer = box.peer()
    fd = peer.open(PATH, O_CREAT | flags)
    peer.write(fd, b"12345")
    holder(box, peer, fd)

    def state():
        of_descriptor = peer.status_flags(fd) & ~os.O_NOFOLLOW, peer.get_inheritable(fd), peer.lseek(fd, 0, SEEK_CUR)
        signalling = [peer.c("fcntl", fd, ask) for ask in (fcntl.F_GETLEASE, fcntl.F_GETSIG, fcntl.F_GETOWN)]
        return of_descriptor, signalling, peer.fstat(fd).st_size, peer.listdir("/proc/self/fd")

    before = state()
    assert peer.errno_of("posix_fallocate", fd, 0, TOO_LARGE) == errno.ENOSPC
    assert state() == before


@pytest.mark.parametrize("made_by", ["the peer", "somebody else"])
@pytest.mark.parametrize("sharer", ["dup", "fork"])
def test_descriptors_that_shared_an_offset_still_do(box, sharer, made_by):
    peer = box.peer()
    if made_by == "somebody else":
        (SHM / "table").write_bytes(b"there")
    fd = peer.open(PATH, O_CREAT | O_RDWR)
    pid, number = (peer.getpid(), peer.dup(fd)) if sharer == "dup" else (peer.fork_idle_child(), fd)
    peer.ftruncate(fd, TOO_LARGE)
    peer.write(fd, b"12345")
    assert figure(f"/proc/{pid}/fdinfo/{number}", "pos:") == 5


def test_racing_openers_never_get_two_memories(box):
    rounds = selection.count(plain=1000, full=100_000)
    done = box.ok(supplies.build("racing_openers.c"), rounds, env={**PRELOAD, "SHMSPILL_LOG": "off"}, timeout=1200)
    moved, stayed = map(int, done.stdout.split())
    print(f"{moved} rounds moved and {stayed} stayed")
    assert moved + stayed == rounds and min(moved, stayed) > rounds / 100
    box.assert_nothing_remains()
