"""Proof that a process hangs for good, which a timeout is not: it might only be slow."""

import os
import time
from pathlib import Path

from .box import eventually

FUTEX = {"x86_64": "202", "aarch64": "98"}[os.uname().machine]


def _switches_while_waiting(process: Path) -> list[str] | None:
    """How often each thread has been scheduled, if all of them wait for a futex with no time limit."""
    try:
        threads = sorted((process / "task").iterdir())
        for thread in threads:
            number, *arguments = (thread / "syscall").read_text().split()
            if number != FUTEX or arguments[3] != "0x0":
                return None
        return [line for thread in threads for line in (thread / "status").read_text().splitlines() if "ctxt" in line]
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_deadlocked(pid: int) -> bool:
    """Every thread waits for a lock, and none runs again, so none is left to release one."""
    process = Path(f"/proc/{pid}")
    if not (before := _switches_while_waiting(process)):
        return False
    time.sleep(0.5)
    return _switches_while_waiting(process) == before


def assert_deadlocks(pid: int) -> None:
    assert eventually(lambda: is_deadlocked(pid)), f"process {pid} is not deadlocked"


def assert_a_child_deadlocks(pid: int) -> None:
    children = Path(f"/proc/{pid}/task/{pid}/children")
    assert eventually(lambda: any(is_deadlocked(int(child)) for child in children.read_text().split()), 120)
