"""A consumer that waits for a name, by looking again and again, does not get its producer killed."""

import collections
import itertools
import os
import select
import signal
import struct

import pytest
from harness import selection, supplies
from harness.box import AMPLE, PRELOAD, SHM
from harness.moves import TOO_LARGE, held, place
from harness.segments import produce
from harness.tracer import Tracer

CONSUMERS = {"preloaded": PRELOAD, "not preloaded": {}}
LOOK = "os.close(shm_open('frames'))"


def end_keepers(box):
    for keeper in box.keepers():
        handle = os.pidfd_open(keeper)
        os.kill(keeper, signal.SIGKILL)
        select.select([handle], [], [])
        os.close(handle)


def run_producers(box, rounds, env, consumer_env, has_keeper=True, meetings=0):
    """Goes on past `rounds` until the consumer has looked at that many segments while they were being sized."""
    program, board, count = supplies.build("consumers.c"), box.tmp / "board", collections.Counter()
    board.write_bytes(bytes(4096))
    consumer = box.start(program, "consume", board, env=consumer_env)
    while count["rounds"] < rounds or count["in danger"] < meetings and count["rounds"] < 20 * rounds:
        if not has_keeper:
            end_keepers(box)
        status = box.start(program, "produce", board, env=env).wait()
        assert status in (0, -signal.SIGBUS)
        (SHM / "frames").unlink(missing_ok=True)
        last, _, met, _, empty = struct.unpack_from("5i", board.read_bytes())
        count.update(
            {"rounds": 1, "died": int(status != 0), "in danger": int(met == last), "empty": int(empty == last)}
        )
    consumer.kill()
    assert consumer.wait() == -signal.SIGKILL
    return count


@pytest.mark.parametrize("machine", ["as it is", "busy"])
@pytest.mark.parametrize("has_keeper", [True, False], ids=["a keeper runs", "no keeper"])
@pytest.mark.parametrize("consumer", CONSUMERS)
def test_no_producer_dies_beside_a_consumer_that_looks_every_millisecond(box, consumer, has_keeper, machine):
    assert run_producers(box, 1, {}, {})["died"] == 1
    if machine == "busy":
        selection.full_only()
        # Everything shares one processor with the hog, so that the test takes no more of a large machine.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        box.start("sh", "-c", "while :; do :; done")
    rounds = selection.count(plain=100, full=1000 if consumer == "preloaded" else 200)
    count = run_producers(box, rounds, PRELOAD, CONSUMERS[consumer], has_keeper, meetings=rounds // 50)
    print(dict(count))
    assert count["died"] == 0 and count["in danger"] >= rounds // 50, count


@pytest.mark.parametrize("has_keeper", [True, False], ids=["a keeper runs", "no keeper"])
def test_a_consumer_that_opens_once_seldom_finds_the_name_empty(box, has_keeper):
    rounds = selection.count(plain=100, full=300)
    ours = run_producers(box, rounds, PRELOAD, PRELOAD, has_keeper, meetings=rounds // 50)
    box.shm(AMPLE)
    native = run_producers(box, rounds, {"HAS_ROOM": 1}, {})
    rate, native_rate = (count["empty"] / count["rounds"] for count in (ours, native))
    print(f"the first open found it empty: {native_rate:.1%} natively, {rate:.1%} with the library, {dict(ours)}")
    assert ours["in danger"] >= rounds // 50 and rate <= native_rate + 0.1, (ours, native)


def test_a_move_is_announced_before_any_slow_system_call(box):
    mover = box.peer()
    fd = mover.make("frames")
    tracer = Tracer(mover.process.pid)
    mover.ask("ftruncate", fd, TOO_LARGE)
    # Announcing starts with opening /dev/shm.
    before = set(itertools.takewhile(lambda call: call != "openat", tracer.calls()))
    tracer.release()
    mover.answer()
    assert place(mover, fd) == "memfd" and "fstatfs" in before
    assert not before & {"mprotect", "readlinkat", "flistxattr", "open", "memfd_create", "connect"}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_look_at_any_system_call_of_a_move_does_not_stop_it(box, consumer):
    mover, looker, waits = box.peer(), box.peer(CONSUMERS[consumer]), 0
    produce(mover, "memfd", "bystander")
    looker.getpid()
    for point in itertools.count():
        fd = mover.make("frames")
        with held(mover, point, "ftruncate", fd, TOO_LARGE) as was_held:
            looker.ask("evaluate", LOOK)
            waits += not select.select([looker.process.stdout], [], [], 0.02)[0]
        mover.answer()
        try:
            looker.answer()
        except OSError:
            assert consumer == "not preloaded", f"at system call {point}"
        assert place(mover, fd) == "memfd", f"at system call {point}: {mover.stderr()}"
        mover.close(fd)
        mover.shm_unlink("frames")
        if not was_held:
            break
    assert waits


def test_an_opener_that_stays_has_the_producers_memory_whenever_it_comes(box):
    mover, opener, places = box.peer(), box.peer(), set()
    produce(mover, "memfd", "bystander")
    opener.getpid()
    for point in itertools.count():
        fd = mover.make("frames")
        with held(mover, point, "ftruncate", fd, TOO_LARGE) as was_held:
            opener.ask("shm_open", "frames")
            select.select([opener.process.stdout], [], [], 0.02)
        mover.answer()
        theirs = opener.answer()
        mover.pwrite(fd, b"frame", 0)
        assert opener.pread(theirs, 5, 0) == b"frame", f"at system call {point}"
        places.add(place(mover, fd))
        mover.close(fd), opener.close(theirs), mover.shm_unlink("frames")
        if not was_held:
            break
    assert places == {"native", "memfd"}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_a_holder_that_lets_go_in_a_moment_is_waited_for(box, consumer):
    mover, looker = box.peer(), box.peer(CONSUMERS[consumer])
    produce(mover, "memfd", "bystander")
    fd, theirs = mover.make("frames"), looker.shm_open("frames")
    tracer = Tracer(mover.process.pid)
    mover.ask("ftruncate", fd, TOO_LARGE)
    has_waited = any("sleep" in call for call in tracer.calls())
    looker.close(theirs)
    tracer.release()
    mover.answer()
    assert has_waited and place(mover, fd) == "memfd" and mover.stderr() == ""


def test_a_holder_that_sizes_the_segment_too_is_not_waited_for(box):
    def count_sleeps(name, is_sized):
        mover, other = box.peer(), box.peer({})
        fd, theirs = mover.make(name), other.shm_open(name)
        tracer, sleeps = Tracer(mover.process.pid), 0
        mover.ask("ftruncate", fd, TOO_LARGE)
        for call in tracer.calls():
            sleeps += "sleep" in call
            if is_sized and sleeps == 1:
                other.ftruncate(theirs, TOO_LARGE)
        tracer.release()
        mover.answer()
        assert place(mover, fd) == "native"
        return sleeps

    assert 0 < 10 * count_sleeps("sized", True) < count_sleeps("held", False)
