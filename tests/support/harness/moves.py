"""Watching a file move out of /dev/shm, and stopping the move at a chosen system call."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from . import MIB, supplies
from .box import Box, backing_of, eventually
from .peer import Peer

TOO_LARGE = 100 * MIB

# Points in the move of a named file to a memfd, each as the system call that comes next.
BEFORE_LEASE = "dup3"
BEFORE_COPY = "memfd_create"
DURING_COPY = "pwrite64"
BEFORE_PUBLISHING = "renameat2"


def place(peer: Peer, fd: int) -> str:
    """Where the bytes behind a peer's descriptor are."""
    return backing_of(peer.where(fd))


@contextlib.contextmanager
def paused(box: Box, peer: Peer, system_call: str, function: str, *arguments: object) -> Iterator[None]:
    """Has the peer call `function`, and holds its main thread back just before its first `system_call`.

    The test takes the call's result with `peer.answer()`, after the block.
    """
    strace = supplies.tool("strace", "strace")
    options = f"--trace={system_call}", f"--inject={system_call}:delay_enter=100s", "--signal=none"
    log = box.tmp / "strace.log"
    with open(log, "w") as output:
        tracer = box.start(strace, "-p", peer.getpid(), *options, stderr=output, privileged=True)
    try:
        assert eventually(lambda: "attached" in log.read_text()), log.read_text()
        peer.ask(function, *arguments)
        assert eventually(lambda: f"{system_call}(" in log.read_text()), f"{function} never made {system_call}"
        yield
    finally:
        # The kernel lets a process go on when its tracer dies.
        tracer.kill()
        tracer.wait()


def has_waiting_opener(peer: Peer, fd: int) -> bool:
    """Whether somebody has run into the lease on the peer's descriptor."""
    return "BREAKING" in Path(f"/proc/{peer.process.pid}/fdinfo/{fd}").read_text()


class OtherThread:
    """A second thread in a peer, which sleeps until it is told to evaluate `code`."""

    def __init__(self, box: Box, peer: Peer, code: str) -> None:
        self._fifo, self._done = box.tmp / "go", box.tmp / "done"
        peer.mkfifo(self._fifo)
        peer.evaluate_when_told(str(self._fifo), code, str(self._done))

    def start(self) -> None:
        self._fifo.write_text("")

    def is_done(self) -> bool:
        return self._done.exists()

    def run(self) -> None:
        self.start()
        assert eventually(self.is_done)
