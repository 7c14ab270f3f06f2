"""`getenv` is not safe beside another thread's `setenv`, so the library reads no variable after it has loaded."""

import pytest
from harness import selection, supplies
from harness.box import PRELOAD, warnings


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_a_rescue_and_a_warning_never_read_the_variables(box, backing):
    command = supplies.build("changing_variables.c"), "freed"
    assert "No space left" in box.fails(*command)
    box.shm("64m")
    assert len(warnings(box.ok(*command, env=box.backing(backing)).stderr)) == 1
    assert bool(box.keepers()) == (backing == "memfd")


def test_the_first_segment_is_safe_beside_setenv(box):
    rounds = selection.count(plain=300, full=2000)
    done = box.ok(supplies.build("changing_variables.c"), "racing", rounds, env=PRELOAD)
    in_danger, died = map(int, done.stdout.split())
    print(f"{in_danger} rounds were in danger")
    assert died == 0 and in_danger, done.stdout
