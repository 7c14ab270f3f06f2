"""Holding any process back at a system call, so that a test meets its race for certain."""

import tempfile
from pathlib import Path

from . import supplies
from .box import Box, eventually

# The call in which a client, having sent its request, waits for the keeper.
WAIT_FOR_KEEPER = "ppoll"


class Pause:
    """Stops the main thread of `pid` before its next `system_call`, or the next one on the file `on`.

    `on` is a path, or the kernel's name for an open file. The process goes on when the `with` block ends.
    """

    def __init__(self, box: Box, pid: int, system_call: str, on: object = None) -> None:
        self._system_call = system_call
        options = [f"--trace={system_call}", f"--inject={system_call}:delay_enter=600s", "--signal=none"]
        options += [f"--trace-path={on}"] if on else []
        with tempfile.NamedTemporaryFile(dir=box.tmp, delete=False) as log:
            self._log = Path(log.name)
            self._tracer = box.start(
                supplies.tool("strace", "strace"), "-p", pid, *options, stderr=log, privileged=True
            )
        self._wait_for("attached")

    def _wait_for(self, text: str) -> None:
        assert eventually(lambda: text in self._log.read_text(), 60), f"no {text} in: {self._log.read_text()}"

    def wait(self) -> None:
        """Returns once the process stands before the call, and fails if it never gets there."""
        self._wait_for(f"{self._system_call}(")

    def __enter__(self) -> "Pause":
        return self

    def __exit__(self, *_: object) -> None:
        # The kernel lets a process go on when its tracer dies.
        self._tracer.kill()
        self._tracer.wait()
