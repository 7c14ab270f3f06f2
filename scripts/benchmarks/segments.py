"""What one segment costs, by who makes it and by its size."""

import statistics

from harness import MIB
from harness.box import PRELOAD, Box

from .programs import built
from .race import NATIVE, Contender, always_spilling, contenders, duration, native_and_default, table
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
        samples = relay(box, native_and_default(), [built("segments"), "life", kind, size, count], 2 * rounds, 10)
        table(f"The life of {whose} segment of {title}", samples["median"])


def torch_life(box: Box, rounds: int) -> None:
    _small_lives(box, rounds, "torch", "a PyTorch")


def unlisted_life(box: Box, rounds: int) -> None:
    _small_lives(box, rounds, "unlisted", "an unlisted")


def unlisted_large(box: Box, rounds: int) -> None:
    samples = relay(box, contenders(box), [built("segments"), "life", "unlisted-allocated", 10**8, 3], rounds, 2)
    table("The life of an unlisted segment of 100 MB, allocated", samples["median"])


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


def sizing(box: Box, rounds: int) -> None:
    field = [
        Contender(NATIVE, "16g", {}),
        Contender("shmspill, 64 MB", "64m", PRELOAD),
        Contender("shmspill, ample", "16g", PRELOAD),
    ]
    for kind, whose in ("unlisted", "an unlisted"), ("python", "a SharedMemory"), ("torch", "a PyTorch"):
        samples = relay(box, field, [built("segments"), "sizing", kind, 64 << 10, 300, 20_000], rounds, 6)
        # A median hides a count of the files that comes now and then, so the mean is shown too.
        for timed, title in ("first", "a process's first"), ("median", "later ones"), ("mean", "their mean"):
            table(f"Sizing {whose} segment of 64 KiB beside 20,000 files: {title}", samples[timed])
