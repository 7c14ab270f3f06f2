"""PyTorch's DataLoader. Importing PyTorch takes seconds, so each contender's process serves several turns."""

import os
import site
import statistics
from dataclasses import replace

from harness import MIB
from harness.box import Box

from .programs import HERE, python_with_torch
from .race import RELEASE, Contender, at_both_sizes, table
from .relay import relay

PINNING = Contender("pinning alone", "16g", {"PINNING_ALONE": 1})


def _batch_times(
    box: Box, field: list[Contender], turns: int, script: str, *arguments: object, rounds: int = 1
) -> dict[str, list[float]]:
    # The sandbox passes no variable on, and the machine's own PyTorch may need these.
    paths = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONPATH") if name in os.environ}
    paths["PYTHONUSERBASE"] = site.getuserbase()
    field = [replace(contender, env={**paths, **contender.env}) for contender in field]
    return relay(box, field, [python_with_torch(), HERE / script, *arguments], rounds, turns)["batch"]


def loader(box: Box, rounds: int) -> None:
    table("A DataLoader batch of 48 MiB", _batch_times(box, at_both_sizes(), rounds, "loader.py", 48 * MIB, 30))


def small_loader(box: Box, rounds: int) -> None:
    """A loader overflows if the job keeps batches that take more than /dev/shm has.

    Each round has new processes, since two of the same build can differ by more than the builds do.
    """
    field = [each for each in at_both_sizes() if each.shm == "64m" or not each.env]
    for title, size, count in ("1 MiB", MIB, 150), ("4 KiB", 4096, 300):
        for room, kept in ("fits", 0), ("overflows", 70):
            times = _batch_times(box, field, 3, "loader.py", size, count, kept, rounds=rounds)
            table(f"A DataLoader batch of {title}, in a job that {room}", times)
            ratios = (old / new for old, new in zip(times[f"{RELEASE}, 64 MB"], times["shmspill, 64 MB"], strict=True))
            print(f"  Against {RELEASE}, paired: {statistics.median(ratios):.3f}x")


def gpu_loader(box: Box, rounds: int) -> None:
    times = _batch_times(box, [*at_both_sizes(), PINNING], rounds, "gpu_loader.py", 128, 48)
    table("A pinned batch of 128 x 3 x 224 x 224 floats, from 8 workers to the GPU", times)
    best = statistics.median(times.pop(PINNING.name))
    for name, values in times.items():
        print(f"  {name} reaches {best / statistics.median(values):.0%} of the rate of {PINNING.name}")
