"""A sandbox whose /dev/shm is missing or read-only, and whose /tmp is its own."""

import errno
import os
import sys
from pathlib import Path

from . import ROOT, sandbox, supplies
from .box import SHM, Box
from .roots import bind

TMP = Path("/tmp")
FOLDER = TMP / ".shmspill-shm"
LACKS = ["missing", "read-only"]
MULTIPROCESSING = ["pool", "executor", "lock", "queue", "array", "segment"]
MNT_DETACH = 2


def private_tmp(box: Box) -> None:
    """Covers /tmp with an empty folder on the same disk. Call it first: it empties `box.tmp`."""
    assert sandbox.libc.umount2(bytes(box.tmp), MNT_DETACH) == 0
    (box.tmp / box.tmp.name).mkdir()
    for folder in box.tmp, box.tmp / box.tmp.name:
        folder.chmod(0o1777)
    for needed in ROOT, supplies.cache(), Path(sys.prefix), Path(sys.base_prefix):
        if needed.is_relative_to(TMP):
            bind(needed, box.tmp / needed.relative_to(TMP))
    sandbox.mount(box.tmp, TMP, flags=sandbox.BIND | sandbox.RECURSIVE)


def spoil_shm(box: Box, lack: str) -> None:
    """Makes /dev/shm "missing", or "read-only" with what it holds."""
    assert not box.tmp.is_mount(), "call private_tmp first"
    if lack == "read-only":
        sandbox.mount("shm", SHM, flags=sandbox.REMOUNT | sandbox.READ_ONLY)
        return
    devices = os.open("/dev", os.O_PATH)
    sandbox.mount("dev", "/dev", "tmpfs", options="mode=755")
    for name in "null", "zero", "random", "urandom":
        bind(Path(f"/proc/self/fd/{devices}", name), Path("/dev", name))
    os.close(devices)
    os.symlink("/proc/self/fd", "/dev/fd")


def without_shm(box: Box, lack: str) -> None:
    private_tmp(box)
    spoil_shm(box, lack)


def names() -> list[str]:
    """What the stand-in folder holds."""
    return sorted(os.listdir(FOLDER))


def assert_tasks_need_the_library(bare: dict[str, str], preloaded: dict[str, str], lack: str) -> None:
    """Judges what programs/parallel.py said without the library, and with it."""
    error = os.strerror(errno.EROFS if lack == "read-only" else errno.ENOENT)
    assert bare and all(("serially" if task == "joblib" else error) in said for task, said in bare.items()), bare
    assert preloaded == dict.fromkeys(bare, "OK"), preloaded
