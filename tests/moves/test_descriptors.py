"""All of a process's descriptors of a file move together, and work afterwards as they did before."""

import fcntl
import os
import signal
from os import O_APPEND, O_CREAT, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, SEEK_CUR, SEEK_SET

import pytest
from harness import MIB
from harness.box import PRELOAD, SHM
from harness.moves import TOO_LARGE, place
from harness.races import STARTS, racer

PATH = "/dev/shm/table"
DUPLICATES = [("dup",), ("dup2", 50), ("dup3", 51, os.O_CLOEXEC), ("fcntl", fcntl.F_DUPFD, 60)]


def state(peer, fd):
    return peer.status_flags(fd) & ~os.O_NOFOLLOW, peer.get_inheritable(fd), peer.lseek(fd, 0, SEEK_CUR)


@pytest.mark.parametrize("start", STARTS)
def test_duplicates_move_together_and_share_one_offset(box, start):
    peer = racer(box)
    fd = peer.prepare(start)
    copies = [peer.c(name, fd, *more) for name, *more in DUPLICATES]
    copies.append(peer.dup(copies[0]))
    before = [state(peer, each) for each in (fd, *copies)]
    peer.start_move()
    assert [state(peer, each) for each in (fd, *copies)] == before
    for letter, each in zip("UVWXYZ", (fd, *copies), strict=True):
        assert place(peer, each) == "memfd"
        peer.write(each, letter.encode())
    assert box.peer().contents("table") == b"0123UVWXYZabcdef"


def test_a_duplicate_moves_after_the_first_descriptor_is_closed(box):
    peer = box.peer()
    fd = peer.make("table", b"head")
    copy = peer.dup(fd)
    peer.close(fd)
    peer.ftruncate(copy, TOO_LARGE)
    assert place(peer, copy) == "memfd" and box.peer().contents("table") == b"head"


@pytest.mark.parametrize("start", STARTS)
def test_separate_opens_move_together_and_keep_their_own_offsets_and_flags(box, start):
    peer = racer(box)
    fd = peer.prepare(start)
    reader, appender = peer.open(PATH, O_RDONLY | O_NONBLOCK), peer.shm_open("table", O_WRONLY | O_APPEND)
    second_reader = peer.dup(reader)
    peer.read(reader, 2)
    everything = fd, reader, appender, second_reader
    before = [state(peer, each) for each in everything]
    peer.start_move()
    assert [state(peer, each) for each in everything] == before
    assert {place(peer, each) for each in everything} == {"memfd"}
    peer.write(fd, b"X")
    peer.write(appender, b"end")
    assert (peer.read(reader, 2), peer.read(second_reader, 2)) == (b"23", b"X5")
    assert peer.lseek(fd, 0, SEEK_CUR) == 5 and peer.pread(fd, 9, TOO_LARGE) == b"end"


def test_two_opens_at_the_same_offset_are_not_taken_for_duplicates(box):
    peer = box.peer()
    fd, second = peer.make("table"), peer.shm_open("table")
    peer.ftruncate(fd, TOO_LARGE)
    peer.write(fd, b"head")
    assert place(peer, second) == "memfd" and peer.read(second, 4) == b"head"


@pytest.mark.parametrize("name", ["psm_a", "torch_1_2_3", "nccl-shm-send-a"])
@pytest.mark.parametrize("how", ["second open", "duplicate"])
def test_a_known_segments_descriptors_move_together_too(box, name, how):
    peer = box.peer({**PRELOAD, "SHMSPILL_MIN_FREE": 0})
    fd = peer.make(name)
    second = peer.dup(fd) if how == "duplicate" else peer.shm_open(name)
    for each in fd, second:
        peer.ftruncate(each, TOO_LARGE)
    peer.pwrite(fd, b"one", 0)
    assert peer.pread(second, 3, 0) == b"one" and place(peer, second) == "memfd"


def test_a_number_that_was_closed_behind_the_hooks_keeps_its_new_file(box):
    peer = box.peer()
    fd = peer.make("table")
    copy, log = peer.dup(fd), peer.open(box.tmp / "log", O_CREAT | O_RDWR)
    peer.c("syscall", {"x86_64": 292, "aarch64": 24}[os.uname().machine], log, copy, 0)  # dup3
    peer.ftruncate(fd, TOO_LARGE)
    peer.write(copy, b"logged")
    assert place(peer, fd) == "memfd" and (box.tmp / "log").read_bytes() == b"logged"


def splice(peer, source, target):
    reading, writing = peer.pipe()
    return peer.splice(reading, target, peer.splice(source, writing, 4))


COPIES = {
    "copy_file_range": lambda peer, source, target: peer.copy_file_range(source, target, 4),
    "sendfile": lambda peer, source, target: peer.sendfile(target, source, None, 4),
    "splice": splice,
}


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
@pytest.mark.parametrize("copy", COPIES)
def test_the_kernel_copies_between_a_spilled_file_and_a_native_one(box, copy, backing):
    peer = box.peer(box.backing(backing))
    small, large = peer.make("small", b"abcdefgh"), peer.make("large", b"12345678", TOO_LARGE)
    assert (place(peer, small), place(peer, large)) == ("native", backing)
    assert COPIES[copy](peer, small, large) == 4
    assert COPIES[copy](peer, large, small) == 4
    assert peer.contents("small") == peer.contents("large") == b"abcd5678"
    assert peer.lseek(small, 0, SEEK_CUR) == peer.lseek(large, 0, SEEK_CUR) == 8


def test_copy_file_range_keeps_to_given_offsets_and_to_the_end_of_the_file(box):
    peer = box.peer()
    small, large = peer.make("small", b"abcdefgh"), peer.make("large", b"12345678", TOO_LARGE)
    assert place(peer, large) == "memfd"
    assert peer.copy_file_range(small, large, MIB, 5, 1) == 3
    assert peer.copy_file_range(large, small, 2, 6, 8) == 2
    assert peer.copy_file_range(small, large, 4, 10, 0) == 0
    assert (peer.contents("small"), peer.contents("large")) == (b"abcdefgh78", b"1fgh5678")
    assert peer.lseek(small, 0, SEEK_CUR) == peer.lseek(large, 0, SEEK_CUR) == 0


@pytest.mark.parametrize("opened_by", ["open", "shm_open"])
def test_a_seek_past_the_file_size_limit_is_only_a_seek(box, opened_by):
    peer = box.peer(before=("prlimit", f"--fsize={MIB}"))
    # Python ignores the signal.
    peer.c("signal", signal.SIGXFSZ, 0)
    fd = peer.make("table") if opened_by == "shm_open" else peer.open(PATH, O_CREAT | O_RDWR)
    assert peer.lseek(fd, TOO_LARGE, SEEK_SET) == TOO_LARGE
    assert place(peer, fd) == "native" and (SHM / "table").stat().st_size == 0 and not peer.stderr()
    with pytest.raises(ChildProcessError, match=f"ended with {-signal.SIGXFSZ}"):
        peer.write(fd, b"x")
