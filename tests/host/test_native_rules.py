"""Rules of the kernel's and the loader's that the library must neither add to nor get round."""

import errno
import fcntl
import itertools
import os
import re
import signal
import struct
from pathlib import Path

import pytest
from harness import LIBRARY, shared_machine, supplies
from harness.box import SHM

ALICE, BOB = 1001, 1002
CREATE = os.O_CREAT | os.O_RDWR


@pytest.mark.parametrize("is_inside", [True, False], ids=["in /dev/shm", "elsewhere"])
def test_an_open_that_must_not_block_does_not_wait_for_a_programs_lease(box, is_inside):
    path = (SHM if is_inside else box.tmp) / "leased"
    holder = box.peer()
    holder.evaluate(f"libc.signal({int(signal.SIGIO)}, 1)")  # SIG_IGN
    holder.c("fcntl", holder.open(path, CREATE), fcntl.F_SETLEASE, fcntl.F_WRLCK)
    for preload in "", LIBRARY:
        strace = supplies.tool("strace", "strace"), "-E", f"LD_PRELOAD={preload}"
        trace = box.fails(*strace, "dd", "iflag=nonblock", f"if={path}", privileged=True)
        assert "= -1 EAGAIN" in trace and "failed to open" in trace
        assert not re.search(r"^(\w*sleep|p?poll|p?select\d*|sched_yield|futex.*FUTEX_WAIT)", trace, re.MULTILINE)


def test_another_librarys_openat2_is_still_called(box):
    other = supplies.build("own_openat2.c", "-shared", "-fPIC", output="own_openat2.so")
    peer = box.peer({"LD_PRELOAD": f"{LIBRARY}:{other}"})
    for calls, path in enumerate([box.tmp / "file", SHM / "file"], 1):
        fd = peer.c("openat2", -100, bytes(path), struct.pack("3Q", CREATE, 0o600, 0), 24)
        assert peer.where(fd) == str(path)
        assert peer.evaluate("ctypes.c_int.in_dll(libc, 'own_openat2_calls').value") == calls


@pytest.fixture(params=[1, 2])
def level(request):
    shared_machine.take_turn()
    path = Path("/proc/sys/fs/protected_regular")
    before = path.read_text()
    if int(before) == request.param:
        yield request.param
        return
    if not shared_machine.MAY_SET_SYSCTLS:
        raise shared_machine.without_sysctls("would switch fs.protected_regular")
    try:
        path.write_text(str(request.param))
        yield request.param
    finally:
        path.write_text(before)


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_protected_regular_applies_only_where_the_kernel_applies_it(box, level, backing):
    """Bob opens Alice's file with O_CREAT, in /dev/shm itself and in a folder of it."""
    env = {**box.backing(backing), "SHMSPILL_NAMES": "spilled,*/spilled"}
    alice, bob, plain_bob = box.peer(env, user=ALICE), box.peer(env, user=BOB), box.peer({}, user=BOB)
    alice.umask(0)
    (SHM / "sub").mkdir()
    for folder in SHM / "sub", SHM:
        folder.chmod(0o1777)
        for name in "native", "spilled":
            alice.open(folder / name, CREATE, 0o666)
            assert (folder / name).is_symlink() == (name == "spilled")
        for mode, owner in itertools.product([0o1777, 0o1775, 0o1755, 0o777, 0o775], [0, ALICE, BOB]):
            os.chown(folder, owner, BOB)
            folder.chmod(mode)
            is_refused = mode & 0o1000 and owner != ALICE and mode & (0o002 if level == 1 else 0o022)
            expected = errno.EACCES if is_refused else 0
            assert plain_bob.errno_of("open", folder / "native", CREATE) == expected
            for name in "native", "spilled":
                assert bob.errno_of("open", folder / name, CREATE) == expected, f"{folder / name} {mode:o} {owner}"
                assert bob.errno_of("open", folder / name, os.O_RDWR) == 0
                assert alice.errno_of("open", folder / name, CREATE) == 0
