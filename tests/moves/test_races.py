"""Races at full speed, with nobody held. They count the rounds that were in danger."""

import pytest
from harness import selection, supplies
from harness.box import PRELOAD
from harness.races import STARTS

QUIET = {**PRELOAD, "SHMSPILL_LOG": "off"}
BY_A_THREAD = "write pwrite ftruncate dup flock record-lock fork vfork posix_spawn close-and-open".split()
BY_A_PROCESS = "link chmod utimensat rename-over two-renames truncate".split()


def race(box, kind, start, wanted):
    programs = supplies.build("racing_calls.c"), supplies.build("children.c")
    done = box.ok(programs[0], kind, start, wanted, programs[1], env=QUIET, timeout=900)
    rounds, moves, meetings = map(int, done.stdout.split())
    print(f"{rounds} rounds, {moves} moves, {meetings} of them met by the call")
    assert meetings == wanted
    return rounds, moves


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("kind", BY_A_THREAD + BY_A_PROCESS)
def test_a_call_that_is_aimed_at_a_move_is_never_lost(box, kind, start):
    if start == "mmap":
        selection.full_only()
    race(box, kind, start, selection.count(plain=20, full=300))


@pytest.mark.parametrize("start", STARTS)
def test_a_reader_of_proc_does_not_get_a_move_refused(box, start):
    rounds, moves = race(box, "watch", start, selection.count(plain=100, full=1000))
    assert moves > 0.95 * rounds


def test_racing_openers_never_get_two_memories(box):
    rounds = selection.count(plain=1000, full=100_000)
    done = box.ok(supplies.build("racing_openers.c"), rounds, env=QUIET, timeout=1200)
    moved, stayed = map(int, done.stdout.split())
    print(f"{moved} rounds moved and {stayed} stayed")
    assert moved + stayed == rounds and min(moved, stayed) > rounds / 100
    box.assert_nothing_remains()
