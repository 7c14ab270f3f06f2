"""A move is refused only for a reason that concerns its file, and a refusal is not paid for again and again."""

import errno
import fcntl
import mmap
import os

import pytest
from harness import MIB, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.moves import TOO_LARGE, calls_of, place
from harness.races import Threaded

LOCKS = ["flock", "lockf", "F_SETLKW", "F_OFD_SETLKW"]
SCENARIOS = [
    "earlier_shell",
    "pipe_under_an_old_number",
    *(f"cancelled {call}" for call in ("write", "pwrite", "writev", "read", "pread", "F_SETLKW")),
    *(f"jumped_out {call} {thread}" for call in LOCKS for thread in ("mover", "living", "ended")),
]
KEEP_SIZE = 1


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_what_does_not_concern_the_file_does_not_stop_its_move(box, scenario):
    command = supplies.build("abandoned_calls.c"), *scenario.split()
    assert "No space left" in box.fails(*command)
    box.shm("64m")
    assert box.ok(*command, env=PRELOAD).stderr == ""


# Each of these gives a peer, and its descriptor of a file that cannot move.
def with_children(box):
    peer = box.peer()
    fd = peer.make("table")
    for _ in range(3):
        peer.fork_idle_child()
    return peer, fd


def open_elsewhere(box):
    peer = box.peer()
    fd = peer.make("table")
    os.open(SHM / "table", os.O_RDONLY)
    return peer, fd


def mapped(box):
    peer = box.peer()
    fd = peer.make("table", b"head")
    peer.map_without_duplicate(fd, 4096)
    return peer, fd


def with_a_thread_that_waits_for_a_lock(box):
    threaded = Threaded(box)
    fd = threaded.main.prepare("ftruncate")
    fcntl.flock(os.open(SHM / "table", os.O_RDONLY), fcntl.LOCK_EX)
    assert threaded.begin("call('flock', fd, fcntl.LOCK_EX)")
    return threaded.main, fd


@pytest.mark.parametrize("obstacle", [with_children, open_elsewhere, mapped, with_a_thread_that_waits_for_a_lock])
def test_a_refused_move_is_not_tried_again_at_each_mapping(box, obstacle):
    peer, fd = obstacle(box)
    peer.ftruncate(fd, TOO_LARGE)
    assert place(peer, fd) == "native" and len(warnings(peer.stderr())) == 1
    mapping = "c", "mmap", 0, TOO_LARGE, mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0
    for _ in range(3):
        calls = calls_of(peer, *mapping)
        assert "mmap" in calls and len(calls) <= 20 and not any("sleep" in call for call in calls), calls


ALLOCATIONS = {
    "posix_fallocate": lambda fd, *span: ("posix_fallocate", fd, *span),
    "fallocate": lambda fd, *span: ("c", "fallocate", fd, 0, *span),
    "fallocate that keeps the size": lambda fd, *span: ("c", "fallocate", fd, KEEP_SIZE, *span),
}


@pytest.mark.parametrize("steps", [[(0, 24), (24, 16)], [(16, 24), (0, 16)]], ids=["upwards", "downwards"])
@pytest.mark.parametrize("call", ALLOCATIONS)
def test_a_segment_that_is_allocated_in_steps_is_rescued(box, call, steps):
    """It fits when it is sized. Another file takes the room before the last step."""
    for env, outcome in ({}, errno.ENOSPC), (PRELOAD, 0):
        box.shm("64m")
        peer = box.peer(env)
        fd = peer.make("pool", size=40 * MIB)
        first, last = (ALLOCATIONS[call](fd, start * MIB, length * MIB) for start, length in steps)
        assert peer.errno_of(*first) == 0 and place(peer, fd) == "native"
        peer.pwrite(fd, b"kept", 20 * MIB)
        (SHM / "checkpoint").write_bytes(bytes(30 * MIB))
        assert peer.errno_of(*last) == outcome, peer.stderr()
    assert place(peer, fd) == "memfd" and peer.pread(fd, 4, 20 * MIB) == b"kept"
    assert peer.fstat(fd).st_blocks * 512 >= 40 * MIB


@pytest.mark.parametrize("call", ALLOCATIONS)
def test_a_range_that_has_its_pages_needs_no_room(box, call):
    """The file has holes elsewhere, and cannot move."""
    peer = box.peer()
    fd = peer.make("pool", size=40 * MIB)
    peer.pwrite(fd, bytes(24 * MIB), 0)
    box.fill()
    os.open(SHM / "pool", os.O_RDONLY)
    assert peer.errno_of(*ALLOCATIONS[call](fd, 0, 24 * MIB)) == 0
    assert place(peer, fd) == "native" and peer.stderr() == ""
