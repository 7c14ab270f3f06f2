"""Files that are written to /dev/shm and read back, under SHMSPILL_NAMES='**'."""

from harness import Missing
from harness.box import Box, Env, eventually, figure, warnings

from .programs import built
from .race import EVERYTHING, NATIVE, Contender, race, table

FIELD = [Contender(NATIVE, "16g", {}), Contender("memfd", "64m", EVERYTHING)]
LEFTOVER_KIB = 16 << 10


def _write_and_read(box: Box, rounds: int, count: int, size: int, what: str) -> None:
    needed = count * size * 5 // 4
    if figure("/proc/meminfo", "MemAvailable") << 10 < needed:
        raise Missing(f"needs {needed / 1e9:.1f} GB of free memory")

    def run(env: Env) -> str:
        before = figure("/proc/meminfo", "Shmem:")
        done = box.ok(built("files"), count, size, env=env)
        for line in warnings(done.stderr):
            print(line)
        # A keeper that is still freeing memory would slow the next contender.
        eventually(lambda: figure("/proc/meminfo", "Shmem:") < before + LEFTOVER_KIB, 10)
        return done.stdout

    for work, times in race(box, FIELD, rounds, run).items():
        table(f"{work} {what}", times)
    print("  A keeper frees the memory afterwards, which is not counted.")


def small_files(box: Box, rounds: int) -> None:
    _write_and_read(box, rounds, 10_000, 100_000, "each of 10,000 files of 100 KB")
