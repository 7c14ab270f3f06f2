"""Showing that a job which fits gets no link and no keeper, not even for a moment."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from . import sandbox
from .box import PRELOAD, SHM, Box, Env, warnings

IN_MOVED_TO, IN_CREATE = 0x80, 0x100
# Room for each of the tests' jobs, and yet under the 1 GiB from which the library could take /dev/shm for ample.
ROOMY = "1000m"


@contextlib.contextmanager
def hidden_entries() -> Iterator[set[bytes]]:
    """After the block, the set has each entry of the library's that came into /dev/shm. Every keeper makes one."""
    watcher, found = sandbox.libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), set[bytes]()
    assert sandbox.libc.inotify_add_watch(watcher, bytes(SHM), IN_CREATE | IN_MOVED_TO) >= 0
    with open(watcher, "rb", buffering=0) as events:
        yield found
        while batch := events.read(1 << 16):
            found.update(re.findall(rb"\.shmspill-[^\0]*", batch))


def assert_left_alone(box: Box, *command: object, env: Env | None = None, shm: str = ROOMY, **options: Any) -> str:
    """Runs a job with the library on a new /dev/shm, and returns what it printed."""
    box.shm(shm)
    with hidden_entries() as found:
        done = box.ok(*command, env={**(env or {}), **PRELOAD, "SHMSPILL_LOG": "info"}, **options)
    # A file with no name needs neither a link nor a keeper to move.
    said = [line for line in warnings(done.stderr) if "no name" not in line]
    assert not found and not said and not box.keepers(), (found, done.stderr)
    return done.stdout
