"""Contenders that run side by side and take short turns, so that the machine's drift reaches all alike.

A program prints `ready` once it has started and after each turn. A line on its input starts a turn.
"""

import ctypes
import os
import subprocess
from collections import defaultdict
from collections.abc import Sequence

from harness import sandbox
from harness.box import Box

from .race import Contender, Samples, in_order, timings


class Runner:
    """A contender's process, with a /dev/shm of its own."""

    def __init__(self, box: Box, contender: Contender, command: Sequence[object]) -> None:
        box.shm(contender.shm)
        self.process = box.start(*command, env=contender.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        # Leave these mounts to the process, or the next /dev/shm would cover its own.
        if sandbox.libc.unshare(sandbox.NEW_MOUNTS):
            raise OSError(f"unshare: {os.strerror(ctypes.get_errno())}")

    def begin_turn(self) -> None:
        print(file=self.process.stdin, flush=True)

    def results(self) -> list[tuple[str, float]]:
        """Waits until it is ready, and gives the times that it printed meanwhile."""
        assert self.process.stdout
        said = ""
        while (line := self.process.stdout.readline()) != "ready\n":
            assert line, f"{self.process.args!r} exited {self.process.wait()}"
            said += line
        return timings(said)

    def finish(self) -> None:
        self.process.communicate()
        assert self.process.returncode == 0, f"{self.process.args!r} exited {self.process.returncode}"


def relay(box: Box, field: list[Contender], command: Sequence[object], rounds: int, turns: int) -> Samples:
    """Each round has new processes, since one process can be lucky in its memory layout or its CPU."""
    samples: Samples = defaultdict(lambda: {contender.name: [] for contender in field})

    def record(name: str, runner: Runner) -> None:
        for timed, value in runner.results():
            samples[timed][name].append(value)

    for round_number in range(rounds):
        runners = {each.name: Runner(box, each, command) for each in in_order(field, round_number)}
        for name, runner in runners.items():
            record(name, runner)
        for turn in range(round_number * turns, (round_number + 1) * turns):
            for contender in in_order(field, turn):
                runners[contender.name].begin_turn()
                record(contender.name, runners[contender.name])
        for runner in runners.values():
            runner.finish()
    return dict(samples)
