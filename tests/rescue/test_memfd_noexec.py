"""vm.memfd_noexec seals every new memfd against execute bits. It is set for the sandbox's own pid namespace only."""

import errno
from os import O_CREAT, O_RDWR
from pathlib import Path

import pytest
from harness import MIB, Missing, nccl, sandbox
from harness.box import PRELOAD, warnings
from harness.moves import TOO_LARGE, place

pytestmark = [pytest.mark.full, pytest.mark.parametrize("level", [1, 2])]


def set_level(box, level):
    setting = Path("/proc/sys/vm/memfd_noexec")
    if not sandbox.IS_REAL_ROOT or not setting.exists():
        raise Missing("needs root and Linux 6.3, for vm.memfd_noexec")
    setting.write_text(str(level))
    bare = box.peer({})
    assert bare.errno_of("fchmod", bare.memfd_create("sealed"), 0o700) == errno.EPERM


def test_nccl_is_rescued(box, release, level):
    set_level(box, level)
    assert "failed to extend" in box.fails(*release.command())
    box.shm("64m")
    done = box.ok(*release.command(), env=PRELOAD)
    nccl.assert_split(done.stdout)
    assert warnings(done.stderr) == []


@pytest.mark.parametrize("name", ["ucx_shm_posix_a", "frames"], ids=["as it is made", "by a move"])
def test_a_segment_that_asks_for_execute_bits_spills_without_them(box, level, name):
    set_level(box, level)
    peer = box.peer()
    peer.umask(0o022)
    fd = peer.shm_open(name, O_CREAT | O_RDWR, 0o777)
    peer.posix_fallocate(fd, 0, TOO_LARGE)
    peer.pwrite(fd, b"found", 0)
    assert place(peer, fd) == "memfd" and peer.fstat(fd).st_mode & 0o777 == 0o644
    assert box.peer().contents(name) == b"found" and box.free() == 64 * MIB and peer.stderr() == ""
