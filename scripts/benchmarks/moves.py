"""What it costs to move a file out of /dev/shm, or to find that it cannot move."""

import resource
import statistics

from harness import MIB, Missing
from harness.box import Box, Env, eventually

from .programs import built
from .race import NATIVE, Samples, duration, native_and_default, race, table

SIZINGS = 200
ARRAYS = 10_000


def _race(box: Box, rounds: int, *arguments: object) -> tuple[Samples, int]:
    """Also gives the fewest files that the library moved in a run."""
    moved = []

    def run(env: Env) -> str:
        output = box.ok(built("moves"), *arguments, env=env, timeout=1200).stdout
        if env:
            moved.append(int(output.split()[-1]))
        # A keeper that is still freeing memory would slow the next contender.
        eventually(lambda: not box.keepers())
        return output

    return race(box, native_and_default(), rounds, run), min(moved)


def busy_thread(box: Box, rounds: int) -> None:
    for state, title in ("free", "can move"), ("mapped", "is mapped"):
        samples, moved = _race(box, rounds, "busy", state, SIZINGS)
        table(f"Sizing a file that has data and {title}, beside a busy thread", samples["sizing"])
        print(f"  {moved} of {SIZINGS} moved. The target is under 1 ms.")


def arrays(box: Box, rounds: int) -> None:
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < ARRAYS + 100:
        raise Missing(f"needs a hard limit of over {ARRAYS} descriptors")
    print(f"\nEach of {ARRAYS} files made as numpy's open_memmap makes them. The last should cost what the first do.")
    print(f"  {'':30}{NATIVE:>10}{'first 10%':>11}{'second':>10}{'last':>10}{'last/first':>12}{'moved':>8}")
    for size in 100 * MIB, MIB:
        for descriptors in "closed", "kept":
            samples, moved = _race(box, rounds, "arrays", descriptors, ARRAYS, size)
            native = statistics.median(time for part in samples.values() for time in part[NATIVE])
            first, second, *_, last = (statistics.median(part["shmspill"]) for part in samples.values())
            figures = f"{duration(native):>10}{duration(first):>11}{duration(second):>10}{duration(last):>10}"
            title = f"{size // MIB} MiB, descriptors {descriptors}"
            print(f"  {title:30}{figures}{last / first:>11.2f}x{moved:>8}", flush=True)
