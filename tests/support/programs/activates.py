"""Activates shmspill, fills a segment that 64 MB cannot hold, and prints how it was started."""

import json
import multiprocessing
import os
import sys
from multiprocessing.shared_memory import SharedMemory

import shmspill

if not os.environ.get("CONTROL"):
    shmspill.activate()

DATA = b"x" * (100 << 20)


def fill(name):
    segment = SharedMemory(name)
    segment.buf[:] = DATA
    segment.close()


if __name__ == "__main__":
    segment = SharedMemory(create=True, size=len(DATA))
    worker = multiprocessing.get_context(os.environ.get("START", "fork")).Process(target=fill, args=[segment.name])
    worker.start()
    worker.join()
    segment.unlink()
    assert worker.exitcode == 0, f"the worker ended with {worker.exitcode}"
    assert bytes(segment.buf) == DATA
    facts = {
        "argv": sys.argv,
        "command": sys.orig_argv,
        "flags": str(sys.flags),
        "options": [sys.warnoptions, sys._xoptions],
        "package": __package__,
        "path": sys.path,
        "prefix": sys.prefix,
        "input": sys.stdin.read(),
    }
    print(json.dumps(facts))
