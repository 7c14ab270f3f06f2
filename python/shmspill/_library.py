"""Where the command and the library are installed, and whether this process has the library."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sysconfig
from pathlib import Path


def command_path() -> str:
    """The command that was installed with this module. One on PATH could be another release's."""
    site = Path(os.path.abspath(__file__)).parents[1]
    # `pip install --target` puts bin/ beside the package. A prefix has it in lib/pythonX.Y/site-packages.
    folders = [site / "bin", site.parent.parent.parent / "bin", Path(sysconfig.get_path("scripts"))]
    for folder in folders:
        if (folder / "shmspill").is_file():
            return str(folder / "shmspill")
    raise FileNotFoundError(f"the shmspill command is not in {folders[1]}: install the package again with pip")


def run_command(*arguments: str) -> subprocess.CompletedProcess[bytes]:
    """Runs the command. It gets no standard input, which is the program's."""
    return subprocess.run([command_path(), *arguments], stdin=subprocess.DEVNULL, capture_output=True)


def library_path() -> str:
    """The path of libshmspill.so, fit for LD_PRELOAD. It is what `shmspill path` prints."""
    done = run_command("path")
    if done.returncode or not done.stdout:
        raise OSError(os.fsdecode(done.stderr).strip())
    return os.fsdecode(done.stdout[:-1])


class _LinkMap(ctypes.Structure):
    """The loader's record of one library, from <link.h>. A handle from `dlopen` points to one."""

    _fields_ = [
        ("base", ctypes.c_void_p),
        ("path", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    ]


def _handle_if_loaded(soname: str) -> int | None:
    try:
        return ctypes.CDLL(soname, os.RTLD_NOLOAD)._handle
    except OSError:
        return None


def is_active() -> bool:
    """Whether the library is preloaded in this process, whatever LD_PRELOAD says by now."""
    # Only a library that comes before libc in the loader's list sees the program's calls.
    ours, libc = _handle_if_loaded("libshmspill.so"), _handle_if_loaded("libc.so.6")
    handle = ctypes.CDLL(None)._handle
    while handle and handle != libc:
        if handle == ours:
            return True
        handle = _LinkMap.from_address(handle).next
    return False
