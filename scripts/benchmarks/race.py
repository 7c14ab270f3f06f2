"""Running contenders in turns, and printing how they compare."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from harness import released
from harness.box import PRELOAD, Box, Env

NATIVE = "native"
# The release that this build must be no slower than.
RELEASE = "8af4a35"
EVERYTHING: Env = {**PRELOAD, "SHMSPILL_NAMES": "**"}
# By default a small segment stays in /dev/shm.
ALWAYS: Env = {**PRELOAD, "SHMSPILL_MODE": "always"}
# Seconds of each round, by the thing timed and then by contender.
Samples = dict[str, dict[str, list[float]]]


@dataclass
class Contender:
    name: str
    shm: str
    env: Env


def contenders(box: Box, hugetlbfs: bool = True) -> list[Contender]:
    backings = ["memfd", "tmpfs"] + ["hugetlbfs"] * (hugetlbfs and box.has_huge_pages())
    return [
        Contender(NATIVE, "16g", {}),
        *(Contender(backing, "64m", box.backing(backing)) for backing in backings),
        Contender("memfd, 4 KiB pages", "64m", {**PRELOAD, "SHMSPILL_HUGEPAGES": "off"}),
    ]


def always_spilling(field: list[Contender]) -> list[Contender]:
    return [replace(each, env={**each.env, **ALWAYS}) if "LD_PRELOAD" in each.env else each for each in field]


def native_and_default() -> list[Contender]:
    return [Contender(NATIVE, "16g", {}), Contender("shmspill", "64m", PRELOAD)]


def at_both_sizes() -> list[Contender]:
    """Native, and then this build and the release, each on a small /dev/shm and on a large one."""
    builds: dict[str, Env] = {"shmspill": PRELOAD, RELEASE: {"LD_PRELOAD": released.library(RELEASE)}}
    sizes = {"64 MB": "64m", "16 GB": "16g"}
    rivals = (Contender(f"{build}, {size}", shm, env) for size, shm in sizes.items() for build, env in builds.items())
    return [Contender(NATIVE, "16g", {}), *rivals]


def in_order(field: list[Contender], turn: int) -> list[Contender]:
    """Over many turns, each contender has each place, and follows each of the others, equally often.

    A plain rotation would give each the same forerunner, and what that leaves in memory can change the next one's speed.
    """
    count = len(field)
    steps = ((place + 1) // 2 if place % 2 else -place // 2 for place in range(count))
    order = [field[(turn + step) % count] for step in steps]
    return order[::-1] if count % 2 and turn // count % 2 else order


def timings(output: str) -> list[tuple[str, float]]:
    return [(name, float(value)) for name, value in re.findall(r"seconds (\S+) ([-+.e\d]+)$", output, re.MULTILINE)]


def running(box: Box, *command: object) -> Callable[[Env], str]:
    return lambda env: box.ok(*command, env=env).stdout


def race(box: Box, field: list[Contender], rounds: int, run: Callable[[Env], str]) -> Samples:
    """Each round has another order, and each run has a new /dev/shm."""
    samples: Samples = defaultdict(lambda: {contender.name: [] for contender in field})
    for turn in range(rounds):
        for contender in in_order(field, turn):
            box.shm(contender.shm)
            for name, value in timings(run(contender.env)):
                samples[name][contender.name].append(value)
    return dict(samples)


def duration(seconds: float) -> str:
    scale, unit = next(
        (each for each in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if abs(seconds) >= each[0]), (1e-9, "ns")
    )
    return f"{seconds / scale:.3g} {unit}"


def table(title: str, times: dict[str, list[float]]) -> None:
    """The first row is what the others are compared with. Spread is the range of the middle half.

    Speed is the ratio of the medians. Paired is the median of each turn's ratio, which drift moves less.
    """
    first = next(iter(times.values()))
    base = statistics.median(first)
    print(f"\n{title}\n  {'':22}{'median':>10}{'spread':>8}{'speed':>8}{'extra':>11}{'paired':>9}")
    for name, values in times.items():
        low, middle, high = statistics.quantiles(values, method="inclusive")
        figures = (
            f"{duration(middle):>10}{(high - low) / middle:>8.1%}{base / middle:>7.2f}x{duration(middle - base):>11}"
        )
        paired = statistics.median(theirs / own for theirs, own in zip(first, values, strict=False))
        print(f"  {name:22}{figures}{paired:>8.3f}x", flush=True)
