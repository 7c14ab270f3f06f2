"""Makes the calls that a test sends it, through libc and so through the library."""

import ctypes
import fcntl
import mmap
import os
import pickle
import socket
import sys
import time

libc = ctypes.CDLL(None, use_errno=True)
maps, sockets = [], []


def c(function, *arguments):
    result = getattr(libc, function)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def c_into(function, size, *arguments):
    """Calls a function that fills a buffer, which `...` stands for."""
    out = ctypes.create_string_buffer(size)
    c(function, *(out if each is ... else each for each in arguments))
    return out.raw


def shm_open(name, flags=os.O_RDWR, mode=0o600):
    return c("shm_open", os.fsencode(name), flags, mode)


def shm_unlink(name):
    return c("shm_unlink", os.fsencode(name))


def mkstemp(template, function="mkstemp", *more):
    path = ctypes.create_string_buffer(template.encode())
    return c(function, path, *more), path.value.decode()


def make(name, data=b"", size=0, mode=0o600):
    fd = shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
    if size:
        os.ftruncate(fd, size)
    if data:
        os.pwrite(fd, data, 0)
    return fd


def make_many(names):
    for name in names:
        os.close(make(name, name.encode()))


def contents(name, size=64):
    fd = shm_open(name, os.O_RDONLY)
    try:
        return os.read(fd, size).rstrip(b"\0")
    finally:
        os.close(fd)


def where(fd):
    return os.readlink(f"/proc/self/fd/{fd}")


def map_in(fd, size=0):
    maps.append(mmap.mmap(fd, size))
    return len(maps) - 1


def map_without_duplicate(fd, size):
    libc.mmap.restype = ctypes.c_long
    return c("mmap", 0, size, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)


def peek(index, at, size):
    return maps[index][at : at + size]


def poke(index, at, data):
    maps[index][at : at + len(data)] = data


def touch_all(index):
    for at in range(0, len(maps[index]), 4096):
        maps[index][at] = 1


def flock(fd, operation):
    fcntl.flock(fd, operation | fcntl.LOCK_NB)


def status_flags(fd):
    return fcntl.fcntl(fd, fcntl.F_GETFL)


def swap_through_mapping(fd, at, data):
    if os.fstat(fd).st_size < at + len(data):
        return None
    with mmap.mmap(fd, 0) as mapping:
        before, mapping[at : at + len(data)] = mapping[at : at + len(data)], data
    return before


def listen():
    sockets.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    sockets[0].bind("")
    return sockets[0].getsockname()


def send_fd(address, fd):
    sockets[0].sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fd.to_bytes(4, sys.byteorder))], 0, address)


def receive_fd():
    return socket.recv_fds(sockets[0], 1, 1)[1][0]


def evaluate(code):
    return eval(code)


def fork_idle_child():
    if child := os.fork():
        return child
    while True:
        time.sleep(1000)


while True:
    try:
        name, arguments, options = pickle.load(sys.stdin.buffer)
    except EOFError:
        break
    try:
        answer = True, (globals().get(name) or getattr(os, name))(*arguments, **options)
    except Exception as error:
        answer = False, error
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
