"""What restarting a script and restarting a kernel have in common."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import io
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from ._library import library_path

# Holds the pid that has been restarted. Its children have other pids, and may restart themselves.
RESTARTED = "_SHMSPILL_RESTARTED"
PROBE = "import sys; sys.path.append(sys.argv[1]); import shmspill; print(shmspill.is_active())"


class RestartError(RuntimeError):
    """The process cannot be restarted safely. Nothing has been changed, and the message says what to do."""

    __module__ = "shmspill"


def refuse(reason: str, remedy: str) -> NoReturn:
    """Raises the error that every refusal raises."""
    raise RestartError(f"cannot restart with the library: {reason}. {remedy}")


def original_arguments() -> list[str]:
    """The interpreter's own command line, with its flags."""
    if hasattr(sys, "orig_argv"):  # Python 3.10 and later
        return list(sys.orig_argv)
    return [os.fsdecode(word) for word in Path("/proc/self/cmdline").read_bytes().split(b"\0")[:-1]]


def environment(settings: Mapping[str, str]) -> dict[str, str]:
    """The variables to restart with, once a trial has shown that they load the library."""
    if os.environ.get(RESTARTED) == str(os.getpid()):
        refuse("it has restarted once already", "If the library did not load, `python -m shmspill doctor` says why")
    library = library_path()
    # It goes last, as with `shmspill run`, since sanitizers insist on being first.
    preloads = [path for path in re.split("[: ]", os.environ.get("LD_PRELOAD", "")) if path not in ("", library)]
    variables = {**os.environ, **settings, "LD_PRELOAD": ":".join([*preloads, library]), RESTARTED: str(os.getpid())}
    # In the C locale Python sets this itself, and a second Python that found it would leave UTF-8 mode.
    variables.pop("LC_CTYPE", None)
    for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
        if entry.startswith(b"LC_CTYPE="):
            variables["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])

    # The user's start-up code and modules stay out of the trial.
    trial = [sys.executable, "-S", "-B", "-c", PROBE, os.path.abspath(Path(__file__).parents[1])]
    plain = {**variables, "PYTHONPATH": "", "PYTHONINSPECT": ""}
    done = subprocess.run(trial, env=plain, cwd="/", stdin=subprocess.DEVNULL, capture_output=True)
    if b"True" not in done.stdout.split():
        said = os.fsdecode(done.stderr).strip() or "the loader ignores LD_PRELOAD for a static or setuid program"
        refuse(f"{sys.executable} does not load {library} ({said})", "Mend that, or use another Python")
    return variables


def flush_output() -> None:
    """Writes out what Python's files and C's streams have buffered, which `exec` would drop."""
    files = [each for each in gc.get_objects() if issubclass(type(each), (io.TextIOWrapper, io.BufferedWriter))]
    for file in [sys.stdout, sys.stderr, *files]:
        # One that is missing, closed or broken has nothing that can still be saved.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            file.flush()
    ctypes.CDLL(None).fflush(None)


def replace_process(arguments: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Becomes a new interpreter with the same pid."""
    # Python finds its virtual environment by its first word, so that stays only if it still leads there.
    found = shutil.which(arguments[0])
    first = arguments[0] if found and os.path.abspath(found) == sys.executable else sys.executable
    flush_output()
    os.execve(sys.executable, [first, *arguments[1:]], variables)
