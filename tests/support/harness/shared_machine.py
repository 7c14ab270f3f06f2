"""The huge-page pool, fs.protected_* and the GPU belong to the whole machine, so tests take turns with them."""

import contextlib
import os

from . import Missing, locks, selection, supplies

MAY_SET_SYSCTLS = bool(os.environ.get("TESTS_MAY_SET_SYSCTLS"))

_turn: contextlib.ExitStack | None = None


def take_turn() -> None:
    """Waits for the machine, and keeps it until this test ends. One lock for everything cannot deadlock."""
    global _turn
    if not _turn:
        _turn = contextlib.ExitStack()
        _turn.enter_context(locks.holding(supplies.cache() / ".machine.lock"))


def end_turn() -> None:
    """For a turn taken by a fixture. One taken in a sandbox ends with the sandbox."""
    global _turn
    if _turn:
        _turn.close()
    _turn = None


def without_sysctls(need: str) -> Missing:
    """What to raise for want of `--sysctls`. The plain run leaves such a test out instead."""
    if not MAY_SET_SYSCTLS:
        selection.full_only()
    return Missing(f"{need}: pass --sysctls")
