"""What one segment costs, by who makes it and by its size."""

import statistics

from harness import MIB
from harness.box import PRELOAD, Box

from .programs import built
from .race import NATIVE, Contender, always_spilling, at_both_sizes, contenders, duration, native_and_default, table
from .relay import relay

# Each with a number of lives that makes a turn of about 10 ms.
SMALL_SIZES = [
    ("4 KiB", 4096, 300),
    ("64 KiB", 64 << 10, 100),
    ("256 KiB", 256 << 10, 40),
    ("1 MiB", MIB, 15),
    ("2 MiB less a page", 2 * MIB - 4096, 9),
]


def _small_lives(box: Box, rounds: int, kind: str, whose: str) -> None:
    for title, size, count in SMALL_SIZES:
        samples = relay(box, native_and_default(), [built("segments"), kind, size, count], 2 * rounds, 10)
        table(f"The life of {whose} segment of {title}", samples["median"])


def torch_life(box: Box, rounds: int) -> None:
    _small_lives(box, rounds, "torch", "a PyTorch")


def unlisted_life(box: Box, rounds: int) -> None:
    _small_lives(box, rounds, "unlisted", "an unlisted")


def unlisted_large(box: Box, rounds: int) -> None:
    samples = relay(box, contenders(box), [built("segments"), "unlisted-allocated", 10**8, 3], rounds, 2)
    table("The life of an unlisted segment of 100 MB, allocated", samples["median"])


def twenty_runs(box: Box, rounds: int) -> None:
    """Whether any run misses the gain of huge pages. Each is a new process, so none inherits a back-off."""
    field = at_both_sizes()
    command = [built("segments"), "unlisted-allocated", 10**8, 3]
    times = relay(box, field, command, 20, 1)["median"]
    native = statistics.median(times.pop(NATIVE))
    print(f"\nEach of twenty runs of a 100 MB segment's life, against native's median of {duration(native)}")
    for name, values in times.items():
        speeds = [native / value for value in values]
        print(f"  {name:18}{' '.join(f'{speed:.1f}' for speed in speeds)}, the slowest {min(speeds):.2f}x")


def spilled(box: Box, rounds: int) -> None:
    samples = relay(box, always_spilling(contenders(box)), [built("nccl"), "turns", MIB, 31], rounds, 10)
    table("The life of a segment of 1 MiB, by NCCL's calls, with SHMSPILL_MODE=always", samples["life"])


def phases(box: Box, rounds: int) -> None:
    """Where the time of `spilled` goes."""
    field = [
        *contenders(box),
        # What a memfd costs in the kernel, with no library, name or keeper.
        Contender("bare memfd", "16g", {"VARIANT": "bare-memfd"}),
        # With the program and the keeper on one CPU, no idle CPU has to wake.
        Contender("native, one CPU", "16g", {"VARIANT": "one-cpu"}),
        Contender("memfd, one CPU", "64m", {**PRELOAD, "VARIANT": "one-cpu"}),
        # The program closes only after the keeper has. Its wait for that is not counted.
        Contender("memfd, program frees", "64m", {**PRELOAD, "VARIANT": "program-frees"}),
        # The program closes first and unlinks last.
        Contender("memfd, keeper frees", "64m", {**PRELOAD, "VARIANT": "keeper-frees"}),
    ]
    samples = relay(box, always_spilling(field), [built("nccl"), "turns", MIB, 31], rounds, 8)
    print("\nEach phase of a 1 MiB segment's life, by NCCL's calls: medians")
    print(f"  {'':22}" + "".join(f"{phase:>12}" for phase in samples))
    for contender in field:
        medians = (statistics.median(times[contender.name]) for times in samples.values())
        print(f"  {contender.name:22}" + "".join(f"{duration(median):>12}" for median in medians))
    table("The whole life", samples["life"])
