"""Makes a call in the middle of a move, and compares all that follows with what happens without the library."""

import os
import pickle
import select
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import PROGRAMS, supplies
from .box import PRELOAD, Box, Env
from .moves import held
from .peer import Peer

# The two ways to start a move: ftruncate, and mmap of a segment that got its size from a write.
STARTS = ["ftruncate", "mmap"]
# A caller gives up on a stopped mover after a second. A round that a busy machine drags out so long is run again.
PATIENCE = 0.8
REUSE = "reuse_number()"
Outcome = dict[str, object]


def racer(box: Box, env: Env = PRELOAD, **options: Any) -> Peer:
    """A peer that also has the functions of programs/racer.py."""
    peer = box.peer(env, **options)
    peer.evaluate(f"exec(open({str(PROGRAMS / 'racer.py')!r}).read(), globals())")
    library = supplies.build("children.c", "-shared", "-fPIC", output="libchildren.so")
    peer.equip(str(library), str(supplies.build("children.c")))
    return peer


class Threaded:
    """A racer, `main`, with a second thread that evaluates what it is sent."""

    def __init__(self, box: Box, env: Env = PRELOAD) -> None:
        (orders, to_thread), (from_thread, answers) = os.pipe(), os.pipe()
        self.main = racer(box, env, pass_fds=(orders, answers))
        self._orders, self._answers = open(to_thread, "wb", buffering=0), open(from_thread, "rb")
        self._state = Path(f"/proc/{self.main.process.pid}/task/{self.main.start_thread(orders, answers)}/stat")
        os.close(orders)
        os.close(answers)

    def has_answered(self, seconds: float = 0) -> bool:
        return bool(select.select([self._answers], [], [], seconds)[0])

    def begin(self, code: str) -> bool:
        """Returns when the thread has either finished or gone to sleep, with whether it sleeps."""
        self._orders.write(pickle.dumps(code))
        while not self.has_answered(0.0005):
            if ") S " in self._state.read_text():
                return not self.has_answered()
        return False

    def answer(self) -> Any:
        assert self.has_answered(60), f"the thread's call never returned\n{self.main.stderr()}"
        return pickle.load(self._answers)

    def run(self, code: str) -> Any:
        self.begin(code)
        return self.answer()


@dataclass
class Round:
    outcome: Outcome
    was_held: bool
    waited: bool
    moved: bool


class Pair:
    """A process that moves a file, and a neighbour. The racing call is made by a thread of either."""

    def __init__(self, box: Box, env: Env, start: str, by: str) -> None:
        self._start, self._caller = start, Threaded(box, env)
        self.mover, self._neighbour = self._caller.main, racer(box, env)
        if by == "process":
            self.mover, self._neighbour = self._neighbour, self.mover

    def _outcome(self, started: object, called: object) -> Outcome:
        outcome = {"start": started, "call": called, "locks": self._neighbour.locks()}
        outcome |= {"mover": self.mover.use_everything(), "neighbour": self._neighbour.use_everything()}
        outcome |= self._neighbour.files()
        self._neighbour.clear()
        self.mover.clear()
        return outcome

    def in_each_order(self, code: str) -> list[Outcome]:
        self.mover.prepare(self._start)
        outcomes = [self._outcome(called=self._caller.run(code), started=self.mover.start_move())]
        self.mover.prepare(self._start)
        outcomes.append(self._outcome(started=self.mover.start_move(), called=self._caller.run(code)))
        if code.endswith(REUSE):
            # The mover's call may also come between the close and the open, and find no file.
            self.mover.prepare(self._start)
            (results, read), started = self._caller.run(code.removesuffix(REUSE)), self.mover.start_move()
            outcomes.append(self._outcome(started, ((*results, self._caller.run(REUSE)[0]), read)))
        return outcomes

    def race(self, code: str, point: int | str) -> Round:
        for _ in range(10):
            self.mover.prepare(self._start)
            with held(self.mover, point, "start_move") as was_held:
                began = time.monotonic()
                waited = self._caller.begin(code)
            started = self.mover.answer()
            was_prompt = time.monotonic() - began < PATIENCE
            called, moved = self._caller.answer(), self.mover.has_moved()
            outcome = self._outcome(started, called)
            if was_prompt:
                return Round(outcome, was_held, waited, moved)
        raise AssertionError(f"{code} at {point} always holds the move up")


class Referee:
    """Runs races, and fails unless each ends as the two calls do natively, in one order or the other."""

    def __init__(self, box: Box, start: str, by: str, calls: list[str]) -> None:
        self._native, self._preloaded = Pair(box, {}, start, by), Pair(box, PRELOAD, start, by)
        self._allowed = {code: self._native.in_each_order(code) for code in calls}
        # It keeps one keeper running for all rounds.
        self._preloaded.mover.make_many(["ucx_shm_posix_bystander"])

    def race(self, code: str, point: int | str) -> Round:
        result = self._preloaded.race(code, point)
        differences = [
            "".join(
                f"\n  {key}: {got}\n  natively: {order[key]}"
                for key, got in result.outcome.items()
                if got != order[key]
            )
            for order in self._allowed[code]
        ]
        assert not all(differences), "{} at {}\nIf it came first:{}\nIf it came last:{}".format(
            code, point, *differences
        )
        return result
