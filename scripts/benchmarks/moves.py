"""What it costs to move a file out of /dev/shm, or to find that it cannot move."""

import functools

from harness.box import Box, Env, eventually

from .programs import built
from .race import native_and_default, race, table

SIZINGS = 200


def busy_thread(box: Box, rounds: int) -> None:
    for state, title in ("free", "can move"), ("mapped", "is mapped"):
        moved: list[int] = []
        samples = race(box, native_and_default(), rounds, functools.partial(_size, box, state, moved))
        table(f"Sizing a file that has data and {title}, beside a busy thread", samples["sizing"])
        print(f"  {min(moved)} of {SIZINGS} moved. The target is under 1 ms.")


def _size(box: Box, state: str, moved: list[int], env: Env) -> str:
    """Adds the number of files that the library moved to `moved`."""
    output = box.ok(built("moves"), state, SIZINGS, env=env).stdout
    if env:
        moved.append(int(output.split()[-1]))
    # A keeper that is still freeing memory would slow the next contender.
    eventually(lambda: not box.keepers())
    return output
