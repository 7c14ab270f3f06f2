"""Semaphores in the stand-in folder, on the disk that holds /tmp, against a native /dev/shm."""

import sys

from harness.box import PRELOAD, Box, Env
from harness.stand_in import private_tmp, spoil_shm

from .programs import HERE
from .race import NATIVE, Contender, race, table

TITLES = {
    "pool": "A pool of two: its start, one task and its end",
    "trip": "A lock's round trip between two processes",
    "life": "Making and removing a lock",
}


def stand_in(box: Box, rounds: int) -> None:
    def run(env: Env) -> str:
        if env:
            spoil_shm(box, "read-only")
        return box.ok(sys.executable, HERE / "pools.py", env=env).stdout

    private_tmp(box)
    samples = race(box, [Contender(NATIVE, "64m", {}), Contender("stand-in folder", "64m", PRELOAD)], rounds, run)
    for name, title in TITLES.items():
        table(title, samples[name])
