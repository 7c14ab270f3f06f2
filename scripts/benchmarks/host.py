"""NCCL's segments, and what the library and its keeper cost by being there."""

import os
import subprocess
import time

from harness import ROOT
from harness.box import PRELOAD, Box, eventually, figure

from .programs import built
from .race import (
    ALWAYS,
    Contender,
    always_spilling,
    at_both_sizes,
    contenders,
    native_and_default,
    race,
    running,
    table,
)

SEGMENT = 9_637_892


def life(box: Box, rounds: int) -> None:
    field = contenders(box)
    for title, rivals, size, count in (
        ("A 9.6 MB segment's life", [*at_both_sizes(), *field[2:]], SEGMENT, 60),
        ("A 4 KiB segment's life, which it spends in /dev/shm", native_and_default(), 4096, 2000),
        ("A 4 KiB segment's life with SHMSPILL_MODE=always", always_spilling(field), 4096, 2000),
    ):
        table(title, race(box, rivals, rounds, running(box, built("nccl"), "life", size, count))["life"])


def start(box: Box, rounds: int) -> None:
    (box.tmp / "empty.c").write_text("int nothing;\n")
    subprocess.run(["cc", "-shared", "-o", box.tmp / "empty.so", box.tmp / "empty.c"], check=True)
    field = [
        Contender("an empty library", "64m", {"LD_PRELOAD": box.tmp / "empty.so"}),
        Contender("shmspill", "64m", PRELOAD),
    ]
    for shipped in (ROOT / "dist").glob(f"libshmspill-{os.uname().machine}.so"):
        field.append(Contender("shmspill, packaged", "64m", {"LD_PRELOAD": shipped}))
    samples = race(box, field, 5 * rounds, running(box, built("micro"), "start", 100))
    table("Starting /bin/true", samples["start"])


def first(box: Box, rounds: int) -> None:
    field = [
        Contender("small process", "64m", {"RESIDENT": 0}),
        Contender("8 GB resident", "64m", {"RESIDENT": 8 << 30}),
    ]
    samples = race(box, field, rounds, lambda env: box.ok(built("nccl"), "first", env["RESIDENT"], env=ALWAYS).stdout)
    table("The first spill, with the keeper's start", samples["first"])


def keeper(box: Box, rounds: int) -> None:
    field = [Contender(f"{names} names", "64m", {"NAMES": names}) for names in (1000, 10000)]
    samples = race(
        box, field, rounds, lambda env: box.ok(built("nccl"), "life", 4096, 2000, env["NAMES"], env=ALWAYS).stdout
    )
    table("A spilled 4 KiB segment's life beside other names", samples["life"])

    box.shm("64m")
    eventually(lambda: not box.keepers())
    peer = box.peer()
    for names in range(1), range(1, 10000):
        peer.make_many([f"ucx_shm_posix_{name}" for name in names])
        (status,) = (f"/proc/{pid}/status" for pid in box.keepers())
        time.sleep(0.5)
        before = figure(status, "voluntary_ctxt_switches")
        time.sleep(5)
        woken = figure(status, "voluntary_ctxt_switches") - before
        own, all_told = figure(status, "RssAnon"), figure(status, "VmRSS")
        print(f"  {names.stop:>5} names: {own} KiB of its own ({all_told} with shared code), {woken} wake-ups in 5 s")
