"""Takes a process through its system calls one at a time, by ptrace."""

import ctypes
import functools
import os
import re
import signal
import struct
import subprocess
from collections.abc import Iterator

from .sandbox import libc

DETACH, SYSCALL, SEIZE, INTERRUPT, GET_SYSCALL_INFO = 17, 24, 0x4206, 0x4207, 0x420E
MARK_SYSTEM_CALLS, AT_SYSTEM_CALL, ENTRY = 1, signal.SIGTRAP | 0x80, 1


@functools.cache
def _names() -> dict[int, str]:
    macros = subprocess.check_output(["cc", "-E", "-dM", "-"], input="#include <sys/syscall.h>", text=True)
    return {int(number): name for name, number in re.findall(r"#define __NR_(\w+) (\d+)$", macros, re.MULTILINE)}


class Tracer:
    """Holds one thread from now until `release`. The process's other threads run freely."""

    def __init__(self, thread: int) -> None:
        self._thread, self._names = thread, _names()
        self._ptrace(SEIZE, 0, MARK_SYSTEM_CALLS)
        self._ptrace(INTERRUPT)
        os.waitpid(thread, 0)

    def _ptrace(self, request: int, address: int = 0, data: int = 0) -> None:
        if libc.ptrace(request, self._thread, ctypes.c_long(address), ctypes.c_long(data)) < 0:
            raise OSError(ctypes.get_errno(), f"ptrace: {os.strerror(ctypes.get_errno())}")

    def calls(self) -> Iterator[str]:
        """Stops before each system call and gives its name, until the thread is about to write to standard output."""
        info, to_deliver = ctypes.create_string_buffer(88), 0
        while True:
            self._ptrace(SYSCALL, 0, to_deliver)
            status = os.waitpid(self._thread, 0)[1]
            assert os.WIFSTOPPED(status), f"the traced process ended with {os.waitstatus_to_exitcode(status)}"
            is_signal = os.WSTOPSIG(status) != AT_SYSTEM_CALL and not status >> 16
            to_deliver = os.WSTOPSIG(status) if is_signal else 0
            self._ptrace(GET_SYSCALL_INFO, len(info), ctypes.addressof(info))
            kind, number, first_argument = struct.unpack_from("B23xQQ", info)
            if kind == ENTRY:
                if (self._names[number], first_argument) == ("write", 1):
                    return
                yield self._names[number]

    def run_to(self, point: int | str) -> bool:
        """Whether it came to a point: the call of that number, or the last of some calls that come in that order."""
        if isinstance(point, int):
            return any(number == point for number, _ in enumerate(self.calls()))
        calls = self.calls()
        return all(name in calls for name in point.split())

    def release(self) -> None:
        self._ptrace(DETACH)

    def kill(self) -> None:
        os.kill(self._thread, signal.SIGKILL)
        os.waitpid(self._thread, 0)
