"""A file never moves while anything else holds it, and the attempt leaves no trace."""

import errno
import fcntl
import os
import socket
import struct
from os import O_APPEND, O_CREAT, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, SEEK_CUR

import pytest
from harness.box import PRELOAD, SHM, figure, warnings
from harness.moves import TOO_LARGE, place
from harness.races import STARTS, Threaded, racer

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
    *(other_process, reader_without_the_library, reader_in_another_container, forked_child),
    *(mapping, mapping_of_a_peer_that_has_closed_it),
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


def test_a_descriptor_that_was_sent_stays_and_shares_its_offset(box):
    """While it is in flight, /proc shows no other holder."""
    peer, other = box.peer(), box.peer()
    fd = peer.make("table")
    peer.listen()
    peer.send_fd(other.listen(), fd)
    peer.ftruncate(fd, TOO_LARGE)
    theirs = other.receive_fd()
    other.write(theirs, b"other-")
    peer.write(fd, b"peer")
    assert place(peer, fd) == "native" and box.peer().contents("table") == b"other-peer"


@pytest.mark.parametrize("way", ["inherited", "received"])
def test_a_descriptor_that_another_process_opened_stays_and_shares_its_offset(box, way):
    ours = os.open(PATH, O_CREAT | O_RDWR)
    peer, fd = box.peer(pass_fds=[ours] * (way == "inherited")), ours
    if way == "received":
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.connect(peer.listen())
            socket.send_fds(line, [b"."], [ours])
        fd = peer.receive_fd()
    assert peer.errno_of("posix_fallocate", fd, 0, TOO_LARGE) == errno.ENOSPC
    peer.ftruncate(fd, TOO_LARGE)
    peer.map_in(fd)
    os.write(ours, b"ours-")
    peer.write(fd, b"peer")
    assert place(peer, fd) == "native" and os.pread(ours, 9, 0) == b"ours-peer"


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("way", ["fork", "_Fork", "vfork", "posix_spawn", "posix_spawnp", "system", "popen"])
def test_a_child_that_has_the_file_under_another_number_keeps_it_and_its_offset(box, way, start):
    peer = racer(box)
    fd = peer.prepare(start)
    peer.child(way, 20)
    assert peer.start_move() is None and place(peer, fd) == "native"
    peer.use_everything()
    assert (SHM / "table").open("rb").read(16) == b"0123child<1>cdef"


@pytest.mark.parametrize("way", ["fork", "vfork", "posix_spawn"])
def test_a_child_that_has_ended_leaves_the_parents_descriptors_free_to_move(box, way):
    """A vfork child closes its own descriptors in its parent's memory."""
    peer = racer(box)
    fd = peer.prepare("ftruncate")
    second = peer.dup(fd)
    peer.child(way, 20)
    peer.use_everything()
    peer.start_move()
    peer.write(second, b"!")
    assert place(peer, fd) == place(peer, second) == "memfd" and box.peer().contents("table") == b"0123child<1>!def"


@pytest.mark.parametrize("start", STARTS)
def test_a_stream_that_another_thread_may_flush_keeps_its_file(box, start):
    """glibc's streams write behind the hooks."""
    threaded = Threaded(box)
    fd = threaded.main.prepare(start)
    threaded.run("stream('fdopen', fd, b'r+'), call('fputs', b'log', own.streams[0])")
    threaded.main.start_move()
    threaded.run("call('fflush', own.streams[0])")
    assert place(threaded.main, fd) == "native" and box.peer().contents("table") == b"0123log789abcdef"


def test_a_thread_that_waits_for_a_lock_does_not_hang_the_mover(box):
    threaded, other = Threaded(box), box.peer()
    fd = threaded.main.prepare("ftruncate")
    theirs = other.open(PATH, O_RDWR)
    other.flock(theirs, fcntl.LOCK_EX)
    assert threaded.begin("call('flock', fd, fcntl.LOCK_EX)")
    assert threaded.main.start_move() is None and place(threaded.main, fd) == "native"
    other.close(theirs)
    assert threaded.answer()[0] == 0
    assert other.errno_of("flock", other.open(PATH, O_RDWR), fcntl.LOCK_EX) == errno.EAGAIN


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
    fd = peer.shm_open("table", O_CREAT | flags)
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
@pytest.mark.parametrize("holder", [other_process, forked_child, descriptor_in_flight])
def test_a_refused_move_leaves_the_descriptor_as_it_was(box, holder, flags):
    peer = box.peer()
    fd = peer.shm_open("table", O_CREAT | flags)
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
def test_a_forked_child_still_shares_the_offset(box, made_by):
    peer = box.peer()
    if made_by == "somebody else":
        (SHM / "table").touch()
    fd = peer.shm_open("table", O_CREAT | O_RDWR)
    child = peer.fork_idle_child()
    peer.ftruncate(fd, TOO_LARGE)
    peer.write(fd, b"12345")
    assert figure(f"/proc/{child}/fdinfo/{fd}", "pos:") == 5
