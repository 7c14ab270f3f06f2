"""A line of the library's never makes the program wait for whoever reads its stderr."""

import contextlib
import os
import pty
import select
import socket
import subprocess
import sys

import pytest
from harness.box import PRELOAD

ENDS = {
    "pipe": os.pipe,
    "socket": lambda: [end.detach() for end in socket.socketpair()],
    "terminal": pty.openpty,
}
# The missing folder is worth a warning, and each spill a line.
JOB = """
import os, sys, _posixshmem
for number in range(400):
    os.close(_posixshmem.shm_open(f"/ucx_shm_posix_{os.getpid()}_{number}", os.O_CREAT | os.O_RDWR))
"""
TALKATIVE = {**PRELOAD, "SHMSPILL_DIR": "/missing", "SHMSPILL_LOG": "info"}


def fill(fd):
    os.set_blocking(fd, False)
    while select.select([], [fd], [], 0.2)[1]:
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(fd, bytes(4096))
    os.set_blocking(fd, True)


@pytest.mark.parametrize("kind", ENDS)
def test_a_full_stderr_does_not_block(box, kind):
    _reader, writer = ENDS[kind]()
    fill(writer)
    assert box.start(sys.executable, "-c", JOB, env=TALKATIVE, stderr=writer).wait(20) == 0
    assert os.get_blocking(writer)


def test_a_pipe_that_is_read_gets_every_line(box):
    job = box.start(sys.executable, "-c", JOB, env=TALKATIVE, stderr=subprocess.PIPE, text=True)
    said = job.communicate()[1]
    assert said.count("is missing") == 1 and said.count("spilled to memfd\n") == 400
