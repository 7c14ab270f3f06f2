"""What fits under the memory limit natively is not refused."""

import errno
import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import pytest
from harness import MIB, ROOT, docker, released, sandbox, supplies
from harness.box import SHM
from harness.pausing import WAIT_FOR_KEEPER, Pause


def one_at_a_time(containers, options, *arguments):
    program = "-v", f"{supplies.build_portable('one_at_a_time.c')}:/program:ro"
    return containers.run((*program, *options), "/program", *arguments).stdout


@pytest.mark.outside
def test_a_segment_may_follow_one_that_the_keeper_has_yet_to_free(containers):
    # Huge pages would be freed too fast to show it.
    limit = "--memory", "500m", "--memory-swap", "500m", "-e", "SHMSPILL_HUGEPAGES=off"
    assert "No space left on device" in one_at_a_time(containers, limit, 300, 40)
    assert one_at_a_time(containers, (*limit, *docker.preload()), 300, 40) == "OK\n"


@pytest.mark.outside
def test_a_container_full_of_the_kernels_cached_names_is_not_refused(containers):
    data = tempfile.mkdtemp(dir=ROOT / "target")
    try:
        options = "--memory", "128m", "--memory-swap", "128m", "-v", f"{data}:/data"
        assert "No space left on device" in one_at_a_time(containers, options, 80, 1)
        assert one_at_a_time(containers, (*options, *docker.preload()), 80, 1, 400_000) == "OK\n"
    finally:
        shutil.rmtree(data)


def limited(box, **figures):
    """A process that seems to be in a cgroup v1 of 128 MiB. Returns it and the cgroup's folder."""
    root, peer = box.folder(), box.peer()
    (root / "memory").mkdir()
    for name, value in {"limit": 128 * MIB, **figures}.items():
        (root / f"memory/memory.{name.replace('_', '.')}_in_bytes").write_text(f"{value}\n")
    (root / "membership").write_text("4:memory:/\n")
    sandbox.mount(root, "/sys/fs/cgroup", flags=sandbox.BIND)
    sandbox.mount(root / "membership", f"/proc/{peer.getpid()}/cgroup", flags=sandbox.BIND)
    return peer, root / "memory"


@pytest.mark.parametrize("host_cache, code", [(500 * MIB, 0), (2 * MIB, errno.ENOSPC)])
def test_kernel_memory_counts_as_free_on_cgroup_v1_if_it_can_be_cache(box, host_cache, code):
    peer, _ = limited(box, usage=126 * MIB, kmem_usage=120 * MIB)
    figures = {"MemTotal": 8192 * MIB, "MemAvailable": 4096 * MIB, "SReclaimable": host_cache}
    (box.tmp / "meminfo").write_text("".join(f"{name}: {value >> 10} kB\n" for name, value in figures.items()))
    sandbox.mount(box.tmp / "meminfo", "/proc/meminfo", flags=sandbox.BIND)
    assert peer.errno_of("posix_fallocate", peer.make("ucx_shm_posix_a"), 0, 16 * MIB) == code


@pytest.mark.parametrize("call", [("ftruncate",), ("posix_fallocate", 0)], ids=lambda call: call[0])
def test_a_segment_that_has_no_memory_to_move_to_does_not_take_it_in_shm(box, call):
    """/dev/shm has room for it in the reserve, but its pages count against the same limit."""
    peer, _ = limited(box, usage=120 * MIB)
    fd, _ = peer.mkstemp("/dev/shm/nccl-XXXXXX")
    assert peer.errno_of(call[0], fd, *call[1:], 62 * MIB) == errno.ENOSPC
    assert box.free() == 64 * MIB and "Raise the container's memory limit" in peer.stderr()


def test_a_refusal_waits_for_a_keeper_that_is_behind(box):
    peer, cgroup = limited(box, usage=120 * MIB)
    fd = peer.make("ucx_shm_posix_a")
    (keeper,) = box.keepers()
    os.kill(keeper, signal.SIGSTOP)
    with Pause(box, peer.getpid(), WAIT_FOR_KEEPER) as request:
        peer.ask("posix_fallocate", fd, 0, 80 * MIB)
        request.wait()
        (cgroup / "memory.usage_in_bytes").write_text("0\n")
        os.kill(keeper, signal.SIGCONT)
    peer.answer()
    assert peer.fstat(fd).st_size == 80 * MIB


def test_a_keeper_that_never_answers_only_delays_a_refusal(box):
    peer, _ = limited(box, usage=120 * MIB)
    fd = peer.make("ucx_shm_posix_a")
    os.kill(*box.keepers(), signal.SIGSTOP)
    assert peer.errno_of("posix_fallocate", fd, 0, 80 * MIB) == errno.ENOSPC


@pytest.fixture
def released_library():
    return released.library("672bbb0")


def test_a_released_keeper_keeps_its_names_through_a_refusal(box, released_library):
    box.peer({"LD_PRELOAD": released_library}).make("psm_old", b"old")
    peer, _ = limited(box, usage=120 * MIB)
    assert peer.errno_of("posix_fallocate", peer.make("ucx_shm_posix_a"), 0, 80 * MIB) == errno.ENOSPC
    assert box.peer_in_other_container().contents("psm_old") == b"old"


def test_a_keeper_asked_to_settle_hangs_up_only_when_it_has_let_go(box):
    """It has no watches, and so many names that its rounds would take a while to get there."""
    no_watches = "unshare", "-Ur", "sh", "-c", 'echo 3 >/proc/sys/user/max_inotify_watches && exec "$@"', "-"
    peer = box.peer(before=no_watches, privileged=True)
    peer.posix_fallocate(peer.make("ucx_shm_posix_large"), 0, 100 * MIB)
    peer.make_many([f"ucx_shm_posix_{number}" for number in range(2000)])
    descriptor = Path(os.readlink(os.readlink(SHM / "ucx_shm_posix_large")))
    assert descriptor.exists()
    peer.shm_unlink("ucx_shm_posix_large")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as asker:
        asker.connect(str(next(SHM.glob(".shmspill-*/socket"))))
        asker.send(b"shms\1\6" + bytes(10))
        assert asker.recv(16) == b""
    assert not descriptor.exists()
