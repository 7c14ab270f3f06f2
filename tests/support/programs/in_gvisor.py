"""usage: in_gvisor.py CASE [ARGUMENT...]     What the library could get wrong on gVisor's answers. Run as root."""

import contextlib
import ctypes
import mmap
import os
import signal
import socket
import sys
import time
import traceback
from _posixshmem import shm_open, shm_unlink
from pathlib import Path

ALICE, BOB = 1001, 1002
SHM = Path("/dev/shm")


def create(name, ending=""):
    """Makes a name as its program does: by mkstemp if it ends in XXXXXX, by open if it is a path, else by shm_open."""
    if name.endswith("XXXXXX"):
        return ctypes.CDLL(None).mkstemp(ctypes.create_string_buffer(name.encode()))
    if name.startswith("/"):
        return os.open(f"{name}{ending}", os.O_CREAT | os.O_RDWR, 0o600)
    return shm_open(f"{name}{ending}", os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)


def make(name):
    """A segment that is larger than /dev/shm, and holds its own name."""
    fd = create(name)
    os.posix_fallocate(fd, 0, 70 << 20)
    os.write(fd, name.encode())
    return fd


def check(name):
    assert os.read(shm_open(name, os.O_RDONLY), len(name)) == name.encode()


def in_child(user, work, *arguments):
    if not (pid := os.fork()):
        try:
            os.setgid(user)
            os.setuid(user)
            work(*arguments)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def keepers():
    """A dying keeper counts until it is a zombie, since its socket is open until then."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has ended meanwhile.
            _, name, state, *_ = Path(f"/proc/{pid}/stat").read_text().split()
            if name == "(shmspill-keeper)" and state not in "ZX":
                found.append(int(pid))
    return found


def folder_of(name):
    """Preloaded processes cannot list a keeper's folder, but a memfd's own name says which it is."""
    own_name = os.readlink(f"/proc/self/fd/{shm_open(name, os.O_RDONLY)}")
    return SHM / ".shmspill-1-{}-{}".format(*own_name.split("-")[3:5])


def connect(path):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.setblocking(False)
    connection.connect(str(path))
    return connection


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def two_users():
    in_child(ALICE, lambda: os.fchmod(make("psm_alice"), 0o644))
    make("psm_root")
    in_child(BOB, make, "psm_bob")
    for user in 0, ALICE, BOB:
        in_child(user, check, "psm_alice")
    check("psm_bob")


def one_keeper():
    for number in range(4):
        in_child(0, make, f"psm_{number}")
    assert len(keepers()) == 1, keepers()
    for number in range(4):
        shm_unlink(f"psm_{number}")
    wait_until(lambda: not keepers())


def dead_rank():
    in_child(0, lambda: os.posix_fallocate(create("/dev/shm/nccl-XXXXXX"), 0, 70 << 20))
    wait_until(lambda: not any(SHM.glob("nccl-*")))


def full_queue():
    in_child(ALICE, make, "psm_alice")
    (keeper,), folder = keepers(), folder_of("psm_alice")
    os.kill(keeper, signal.SIGSTOP)
    with contextlib.suppress(BlockingIOError, ConnectionRefusedError):
        while True:
            connect(folder / "socket").close()
    make("psm_root")
    os.kill(keeper, signal.SIGCONT)
    check("psm_alice")


def killed_keeper():
    make("psm_a")
    os.kill(*keepers(), signal.SIGKILL)
    wait_until(lambda: not keepers())
    make("psm_a")
    check("psm_a")


def written_then_allocated():
    """Copying this much takes longer than a tick of the clock, so it changes the file's access time."""
    fd, content = create("/dev/shm/Intel_MPI_XXXXXX"), os.urandom(30 << 20)
    os.write(fd, content)
    os.posix_fallocate(fd, 0, 70 << 20)
    assert os.pread(fd, len(content), 0) == content


def sparse(name, sized_by, *mebibytes):
    """All segments are sized and mapped before any is filled. Prints how many have spilled."""
    segments = {}
    for number, size in enumerate(int(each) << 20 for each in mebibytes):
        fd = create(name, number)
        if sized_by == "write":
            os.pwrite(fd, b"x", size - 1)
        else:
            os.ftruncate(fd, size)
        segments[fd] = mmap.mmap(fd, size)
    for fd, memory in segments.items():
        memory[:-1] = b"f" * (len(memory) - 1)
        assert os.pread(fd, 2, len(memory) - 2) == (b"fx" if sized_by == "write" else b"f\0")
    print(sum("memfd" in os.readlink(f"/proc/self/fd/{fd}") for fd in segments), "spilled")


globals()[sys.argv[1]](*sys.argv[2:])
print("OK")
