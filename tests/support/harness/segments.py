"""A segment in a chosen place, for tests that compare a spilled file with a native one."""

import os

from .box import AMPLE, Box
from .moves import TOO_LARGE, place
from .peer import Peer

# hugetlbfs takes only the segments of programs that are known to do nothing but map them.
NAME = "nccl-shm-send-frames"


def env_for(box: Box, where: str) -> dict[str, object]:
    """Mounts a new /dev/shm. "native" is a large one, and no library."""
    box.shm(AMPLE if where == "native" else "64m")
    return {} if where == "native" else box.backing(where)


def produce(peer: Peer, where: str, name: str = "frames", mode: int = 0o644) -> int:
    fd: int = peer.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
    if where == "hugetlbfs":
        peer.posix_fallocate(fd, 0, TOO_LARGE)
    else:
        peer.ftruncate(fd, TOO_LARGE)
    assert place(peer, fd) == where, peer.stderr()
    return fd


def name_for(where: str) -> str:
    return NAME if where == "hugetlbfs" else "frames"
