"""The function that lambda_api.py calls. An event names one of the functions here, and its arguments."""

import ctypes
import multiprocessing
import os
import resource
import tempfile

import parallel

libc, kept = ctypes.CDLL(None), []


def shape():
    with tempfile.TemporaryFile() as file, open("/proc/mounts") as mounts:
        return {
            "has /dev/shm": os.path.exists("/dev/shm"),
            "/sys": os.listdir("/sys"),
            "root is read-only": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
            "/tmp is a tmpfs": " /tmp tmpfs " in mounts.read(),
            "user": os.getuid(),
            "descriptors": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            "memfd": libc.memfd_create(b"a", 0) >= 0,
            "fallocate": libc.fallocate(file.fileno(), 0, ctypes.c_long(0), ctypes.c_long(1)) == 0,
        }


def tasks(*names):
    return parallel.outcomes("fork", names)


def warm_pool(numbers):
    """The pool lasts from one call to the next."""
    if not kept:
        kept.append(multiprocessing.Pool(2))
    return kept[0].map(abs, numbers)


def handler(event, context):
    name, *arguments = event
    return globals()[name](*arguments)
