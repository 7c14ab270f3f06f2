"""The hooks on read, write, close and their kin are harmless, alone and beside other libraries that hook calls."""

import glob
import re

import pytest
from harness import LIBRARY, Missing, supplies
from harness.box import PRELOAD

SCENARIOS = [
    *("move", "handler_sizes", "handler_replaces", "handler_jumps", "handler_writes_during_move"),
    *("thread_writes_during_move", "cancel_blocked", "vfork_closes", "number_reused_unseen", "high_numbers"),
    "print_many_arguments",
]
each_order = pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])


@pytest.fixture(scope="module")
def program():
    # With exceptions on, cleanup handlers run only if the unwinder gets through the hook.
    return supplies.build("descriptor_hooks.c", "-fexceptions")


def beside(other, order):
    return {"LD_PRELOAD": ":".join([str(other), str(LIBRARY)][::order])}


def run_all(box, *command, env):
    for scenario in SCENARIOS:
        assert box.ok(*command, scenario, env=env, timeout=60).stdout == "OK\n"


def test_without_the_library_nothing_moves(box, program):
    assert "has_spilled(" in box.fails(program, "move")


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(box, program, scenario, backing):
    assert box.ok(program, scenario, env=box.backing(backing)).stdout == "OK\n"


@pytest.mark.parametrize("scenario", ["move", "vfork_closes", "print_many_arguments", "cancel_blocked"])
def test_scenario_before_the_librarys_constructor(box, scenario):
    flags = "-fexceptions", "-shared", "-fPIC", "-Wl,-init,main"
    early = supplies.build("descriptor_hooks.c", *flags, output="descriptor_hooks.so")
    done = box.ok("true", scenario, env={**beside(early, -1), "LD_DEBUG": "files"}, timeout=30)
    assert done.stdout == "OK\n"
    assert done.stderr.index(f"calling init: {early}") < done.stderr.index(f"calling init: {LIBRARY}")


@pytest.fixture
def second_hooks():
    return supplies.build("second_hooks.c", "-shared", "-fPIC", "-fexceptions", output="second_hooks.so")


@each_order
def test_beside_a_library_that_hooks_the_same_calls(box, program, second_hooks, order):
    run_all(box, program, env=beside(second_hooks, order))
    # These are the scenario's own reads, writes and closes: none is kept from it, and none is added.
    assert box.ok(program, "move", env=beside(second_hooks, order)).stderr == "seen: 1 3 3\n"


@pytest.mark.full
@each_order
def test_beside_jemalloc(box, program, order):
    if not (found := glob.glob("/usr/lib/*/libjemalloc.so.2")):
        raise Missing("needs the Debian package libjemalloc2")
    run_all(box, program, env=beside(found[0], order))


def sanitized(kind):
    """Both sanitizers can fail to start where addresses are very random."""
    program = supplies.build("descriptor_hooks.c", "-fexceptions", f"-fsanitize={kind}", output=f"hooks-{kind}")
    return supplies.tool("setarch", "util-linux"), "-R", program


@pytest.mark.full
@pytest.mark.parametrize("kind", ["address", "thread"])
def test_under_a_sanitizer(box, kind):
    run_all(box, *sanitized(kind), env=PRELOAD)


@pytest.mark.full
def test_thread_sanitizer_still_finds_a_race(box):
    assert re.search(r"data race.*'unguarded'", box.fails(*sanitized("thread"), "data_race", env=PRELOAD), re.DOTALL)
