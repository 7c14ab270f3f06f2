"""What other processes and threads do while a file moves. strace holds the move at a chosen system call."""

import errno
import fcntl
import os
import signal
from os import O_NONBLOCK, O_RDONLY, O_RDWR, SEEK_CUR

import pytest
from harness import MIB, selection, supplies
from harness.box import PRELOAD, SHM, eventually
from harness.moves import (
    BEFORE_COPY,
    BEFORE_LEASE,
    BEFORE_PUBLISHING,
    DURING_COPY,
    TOO_LARGE,
    OtherThread,
    has_waiting_opener,
    paused,
    place,
)

PATH = "/dev/shm/table"


def start(box):
    mover = box.peer()
    fd = mover.make("table")
    mover.write(fd, b"head")
    return mover, fd


def moving(box, mover, fd, point):
    return paused(box, mover, point, "ftruncate", fd, TOO_LARGE)


@pytest.mark.parametrize(
    "point, env, flags, ending",
    [
        (BEFORE_COPY, PRELOAD, O_RDWR, "native"),
        (BEFORE_COPY, {}, O_RDWR, "native"),
        (BEFORE_COPY, PRELOAD, O_RDWR | O_NONBLOCK, "native"),
        (BEFORE_PUBLISHING, PRELOAD, O_RDWR, "memfd"),
        (BEFORE_PUBLISHING, PRELOAD, O_RDONLY, "memfd"),
        (BEFORE_PUBLISHING, PRELOAD, O_RDWR | os.O_CREAT | O_NONBLOCK, "memfd"),
    ],
    ids=["early", "early, not preloaded", "early, O_NONBLOCK", "late", "late, read-only", "late, O_NONBLOCK"],
)
def test_an_opener_waits_and_gets_the_same_memory_and_the_mover_no_signal(box, point, env, flags, ending):
    (mover, fd), opener = start(box), box.peer(env)
    # Blocked signals stay pending, where they can be seen.
    mover.evaluate("__import__('signal').pthread_sigmask(0, range(1, 32)) and None")
    opener.getpid()
    with moving(box, mover, fd, point):
        opener.ask("open", PATH, flags)
        assert eventually(lambda: has_waiting_opener(mover, fd), 5)
    mover.answer()
    theirs = opener.answer()
    mover.write(fd, b", tail")
    assert opener.read(theirs, 10) == b"head, tail"
    assert place(mover, fd) == place(opener, theirs) == ending
    assert not mover.evaluate("__import__('signal').sigpending()") & {signal.SIGIO, signal.SIGURG}


def test_an_opener_that_comes_just_before_the_lease_stops_the_move(box):
    mover, fd = start(box)
    with moving(box, mover, fd, BEFORE_LEASE):
        theirs = os.open(PATH, O_RDWR)
    mover.answer()
    mover.write(fd, b", tail")
    assert place(mover, fd) == "native" and os.read(theirs, 10) == b"head, tail"


def test_what_was_done_just_before_the_lease_moves_too(box):
    mover, fd = start(box)
    with moving(box, mover, fd, BEFORE_LEASE):
        with open(PATH, "r+b") as visitor:
            visitor.seek(TOO_LARGE + MIB)
            visitor.write(b"visited")
        os.rename(PATH, SHM / "renamed")
    mover.answer()
    assert place(mover, fd) == "memfd" and mover.pread(fd, 99, TOO_LARGE + MIB) == b"visited"
    assert box.peer().contents("renamed") == b"head" and not os.path.lexists(PATH)


@pytest.mark.parametrize("point", [BEFORE_COPY, BEFORE_PUBLISHING])
@pytest.mark.parametrize("change", ["unlink", "rename", "replace"])
def test_a_name_that_goes_mid_move_does_not_come_back(box, point, change):
    mover, fd = start(box)
    with moving(box, mover, fd, point):
        os.rename(PATH, SHM / "renamed") if change == "rename" else os.unlink(PATH)
        if change == "replace":
            (SHM / "table").write_bytes(b"another file")
    mover.answer()
    mover.write(fd, b", tail")
    expected = {"unlink": {}, "rename": {"renamed": b"head, tail"}, "replace": {"table": b"another file"}}[change]
    reader = box.peer()
    assert {path.name: reader.contents(path.name) for path in SHM.glob("[!.]*")} == expected
    assert mover.pread(fd, 10, 0) == b"head, tail" and mover.fstat(fd).st_size == TOO_LARGE
    for name in expected:
        reader.shm_unlink(name)
    box.assert_nothing_remains()


def test_a_second_name_or_a_mode_that_comes_mid_move_is_kept(box):
    mover, fd = start(box)
    with moving(box, mover, fd, BEFORE_COPY):
        os.link(PATH, SHM / "alias")
        os.chmod(PATH, 0o640)
    mover.answer()
    mover.write(fd, b", tail")
    assert box.peer().contents("alias") == b"head, tail" and mover.fstat(fd).st_mode == 0o100640


@pytest.mark.parametrize("point", [BEFORE_COPY, BEFORE_PUBLISHING])
def test_a_mover_that_is_killed_leaves_the_file_whole(box, point):
    mover, fd = start(box)
    with moving(box, mover, fd, point):
        mover.process.kill()
    mover.process.wait()
    assert box.peer().contents("table") == b"head"
    os.unlink(PATH)
    box.assert_nothing_remains()


@pytest.mark.parametrize("point", [BEFORE_LEASE, DURING_COPY, BEFORE_PUBLISHING])
def test_another_thread_writes_and_overwrites(box, point):
    mover, fd = start(box)
    writes = f"os.write({fd}, b', more'), os.pwrite({fd}, b'H\\0', 0), os.pwrite({fd}, b'far', {TOO_LARGE})"
    thread = OtherThread(box, mover, writes)
    with moving(box, mover, fd, point):
        thread.run()
    mover.answer()
    mover.write(fd, b", tail")
    assert box.peer().contents("table") == b"H\0ad, more, tail" and mover.pread(fd, 9, TOO_LARGE) == b"far"
    assert place(mover, fd) == ("native" if point == DURING_COPY else "memfd")


def test_another_thread_that_sizes_the_file_and_maps_it_gets_the_new_one(box):
    mover, fd = start(box)
    thread = OtherThread(box, mover, f"os.ftruncate({fd}, {TOO_LARGE}), map_in({fd})")
    with moving(box, mover, fd, BEFORE_PUBLISHING):
        thread.start()
        assert not eventually(thread.is_done, 0.3)
    mover.answer()
    assert eventually(thread.is_done)
    mover.poke(0, 0, b"H")
    assert place(mover, fd) == "memfd" and box.peer().contents("table") == b"Head"


def test_another_thread_duplicates_the_descriptor(box):
    mover, fd = start(box)
    thread = OtherThread(box, mover, f"os.dup2({fd}, 50)")
    with moving(box, mover, fd, DURING_COPY):
        thread.run()
    mover.answer()
    mover.write(50, b", more")
    mover.write(fd, b", tail")
    assert box.peer().contents("table") == b"head, more, tail"


def test_a_descriptor_that_another_thread_opens_keeps_its_own_offset(box):
    mover, fd = start(box)
    thread = OtherThread(box, mover, f"os.dup2(os.open('{PATH}', os.O_RDWR), 50)")
    with moving(box, mover, fd, BEFORE_LEASE):
        thread.run()
    mover.answer()
    assert (mover.lseek(fd, 0, SEEK_CUR), mover.lseek(50, 0, SEEK_CUR)) == (4, 0)


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_another_thread_takes_a_lock(box, lock):
    mover, fd = start(box)
    thread = OtherThread(box, mover, f"fcntl.{lock}({fd}, fcntl.LOCK_EX)")
    with moving(box, mover, fd, DURING_COPY):
        thread.run()
    mover.answer()
    rival = box.peer()
    attempt = f"fcntl.{lock}({rival.shm_open('table')}, {fcntl.LOCK_EX | fcntl.LOCK_NB})"
    assert rival.errno_of("evaluate", attempt) == errno.EAGAIN
    mover.close(fd)
    rival.evaluate(attempt)


@pytest.mark.parametrize("work", ["write", "append", "size"])
def test_threads_that_race_with_a_move_lose_no_byte(box, work):
    rounds = selection.count(plain=100, full=2000)
    env = {**PRELOAD, "SHMSPILL_LOG": "off"}
    moved = int(box.ok(supplies.build("racing_threads.c"), work, rounds, env=env, timeout=900).stdout)
    print(f"{moved} of {rounds} rounds moved")
    assert moved > 0
