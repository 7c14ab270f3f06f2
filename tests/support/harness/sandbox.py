"""Runs a function as a container would: with its own mounts, pids and IPC, and loopback only."""

import ctypes
import fcntl
import os
import pickle
import resource
import shutil
import signal
import socket
import struct
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from . import Missing
from .selection import NeedsFullRun

T = TypeVar("T")
libc = ctypes.CDLL(None, use_errno=True)

NEW_MOUNTS, NEW_UTS, NEW_IPC, NEW_USER, NEW_PIDS, NEW_NET = 0x20000, 1 << 26, 1 << 27, 1 << 28, 1 << 29, 1 << 30
NEW_CGROUPS = 1 << 25
READ_ONLY, NO_SUID, NO_DEV, NO_EXEC, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 2, 4, 8, 32, 1 << 12, 1 << 14, 1 << 18
PR_SET_PDEATHSIG = 1
IS_REAL_ROOT = os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[2] != "1"

_is_inside = False


def mount(source: object, target: object, kind: str = "", flags: int = 0, options: str = "") -> None:
    assert _is_inside, "the machine's own mounts are not to be touched"
    if libc.mount(str(source).encode(), str(target).encode(), kind.encode(), ctypes.c_ulong(flags), options.encode()):
        raise OSError(ctypes.get_errno(), f"mount {target}: {os.strerror(ctypes.get_errno())}")


def open_to_all(paths: Iterable[Path]) -> None:
    """Lets other users reach `paths`, by covering closed parent folders, in this sandbox only."""
    for folder in sorted({parent for path in paths for parent in path.resolve().parents}):
        if not folder.stat().st_mode & 0o001:
            hidden = os.open(folder, os.O_RDONLY)
            mount("cover", folder, "tmpfs", options="mode=755")
            for entry in os.scandir(hidden):
                if entry.is_dir(follow_symlinks=False):
                    (folder / entry.name).mkdir()
                    mount(f"/proc/self/fd/{hidden}/{entry.name}", folder / entry.name, flags=BIND | RECURSIVE)
            os.close(hidden)


def run(work: Callable[[Path], T]) -> T:
    """Calls `work` with a scratch folder. Whatever it starts ends with it."""
    sys.stdout.flush()
    sys.stderr.flush()
    scratch = Path(tempfile.mkdtemp(prefix="box", dir="/tmp"))
    with tempfile.TemporaryFile() as answer:
        if (outer := os.fork()) == 0:
            try:
                try:
                    _enter(scratch)
                    outcome: tuple[bool, object] = (True, work(scratch))
                except (Missing, NeedsFullRun) as missing:
                    outcome = (False, missing)
                except BaseException:
                    outcome = (False, AssertionError(traceback.format_exc()))
                pickle.dump(outcome, answer)
                for stream in (answer, sys.stdout, sys.stderr):
                    stream.flush()
            finally:
                os._exit(0)
        try:
            os.waitpid(outer, 0)
        finally:
            shutil.rmtree(scratch)
        answer.seek(0)
        is_done, value = pickle.load(answer)
    if is_done:
        return value
    raise value


def _enter(scratch: Path) -> None:
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    renew("localhost", NEW_USER if os.geteuid() else 0)
    mount("scratch", scratch, "tmpfs", options="mode=1777")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def renew(host: str, more_namespaces: int) -> None:
    """Returns in the second process of new namespaces. Their first only reaps, as an init would."""
    global _is_inside
    user, group = os.geteuid(), os.getegid()
    if libc.unshare(NEW_MOUNTS | NEW_UTS | NEW_IPC | NEW_PIDS | NEW_NET | more_namespaces):
        raise Missing(f"needs root or user namespaces (unshare: {os.strerror(ctypes.get_errno())})")
    _is_inside = True
    if more_namespaces & NEW_USER:
        for name, text in ("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1"):
            Path("/proc/self", name).write_text(text)
    if init := os.fork():
        os.waitpid(init, 0)
        os._exit(0)
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    mount("none", "/", flags=RECURSIVE | PRIVATE)
    mount("proc", "/proc", "proc", NO_SUID | NO_DEV | NO_EXEC)
    mount("shm", "/dev/shm", "tmpfs", NO_SUID | NO_DEV | NO_EXEC, "size=64m")
    socket.sethostname(host)
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
    if worker := os.fork():
        while os.wait()[0] != worker:
            pass
        os._exit(0)
