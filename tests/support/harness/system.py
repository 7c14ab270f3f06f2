"""The kernel that a process sees, and commands that run another in a changed one."""

import errno
import os
import re

from . import supplies

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def refusing(call: str, code: int = errno.ENOSYS) -> tuple[object, ...]:
    """One system call fails, as under seccomp."""
    return supplies.build("refuse.c"), call, code


def with_own_tmpfs(path: object, *namespaces: str) -> tuple[object, ...]:
    """An empty tmpfs of 64 MB covers `path`. `namespaces` are more options for unshare."""
    return "unshare", "-m", *namespaces, "sh", "-c", 'mount -t tmpfs -o size=64m x "$0" && exec "$@"', path
