"""Watching a file move out of /dev/shm, and stopping the move at a chosen system call."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from . import MIB
from .box import backing_of
from .peer import Peer
from .tracer import Tracer

TOO_LARGE = 100 * MIB

# Points in the move of a named file to a memfd, for `Tracer.run_to`.
BEFORE_LEASE = "dup3"
# The lease has been granted. The first seek looks for the old file's data.
BEFORE_COPY = "dup3 lseek"
DURING_COPY = "sendfile"
BEFORE_EXCHANGE = "memfd_create renameat2"
# The name has the new file, and the descriptors still have the old one.
BEFORE_SWITCH = "memfd_create renameat2 dup3"


def place(peer: Peer, fd: int) -> str:
    """Where the bytes behind a peer's descriptor are."""
    return backing_of(peer.where(fd))


@contextlib.contextmanager
def held(peer: Peer, point: int | str, function: str, *arguments: object) -> Iterator[bool]:
    """Has the peer call `function`, and holds its main thread at `point`. Gives whether it got that far.

    A named point has to be reached. The test takes the call's result with `peer.answer()`, after the block.
    """
    tracer = Tracer(peer.process.pid)
    peer.ask(function, *arguments)
    is_there = tracer.run_to(point)
    try:
        assert is_there or isinstance(point, int), f"{function} never came to {point}\n{peer.stderr()}"
        yield is_there
    finally:
        tracer.release()


def has_waiting_opener(peer: Peer, fd: int) -> bool:
    """Whether somebody has run into the lease on the peer's descriptor."""
    return "BREAKING" in Path(f"/proc/{peer.process.pid}/fdinfo/{fd}").read_text()


def calls_of(peer: Peer, function: str, *arguments: object) -> list[str]:
    """Has the peer call `function`, and gives the system calls that it made."""
    tracer = Tracer(peer.process.pid)
    peer.ask(function, *arguments)
    calls = list(tracer.calls())
    tracer.release()
    peer.answer()
    return calls
