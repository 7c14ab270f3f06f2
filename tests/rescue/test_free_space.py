"""What statfs and statvfs say, and the memory limit behind it."""

import errno
import os
import shutil
import struct

import pytest
from harness import MIB, sandbox, supplies
from harness.box import PRELOAD, SHM, figure, warnings
from harness.moves import place

TOLD = {**PRELOAD, "SHMSPILL_REPORT_FREE": "on"}


def free(peer, path="/dev/shm"):
    space = peer.statvfs(path)
    return space.f_bavail * space.f_frsize


def test_every_spelling_reports_the_available_memory(box):
    peer = box.peer(TOLD)
    folder = peer.open("/dev/shm", os.O_RDONLY)
    for call, subject in ("statfs", b"/dev/shm"), ("statvfs", b"/dev/shm/."), ("fstatfs", folder), ("fstatvfs", folder):
        for spelling in call, f"{call}64":
            total, unused, usable = struct.unpack_from("16x3Q", peer.c_into(spelling, 256, subject, ...))
            assert total >= unused == usable > 64 * MIB / 4096, spelling
            assert usable * 4096 <= figure("/proc/meminfo", "MemTotal") << 10


def test_df_and_other_file_systems_stay_truthful(box):
    assert box.ok("df", "--output=avail", "-m", "/dev/shm", env=PRELOAD).stdout.split()[-1] == "64"
    assert free(box.peer(TOLD), str(box.folder(size="8m"))) == 8 * MIB


@pytest.fixture
def open_mpi():
    return supplies.fetch("openmpi") / "lib/libopen-pal.so"


@pytest.mark.parametrize(
    "shm, env, is_told",
    [
        (64, {}, True),
        (1100, {}, True),
        (64, {"SHMSPILL_REPORT_FREE": "off"}, False),
        (64, {"SHMSPILL_MODE": "off"}, False),
    ],
)
def test_open_mpi_is_told_whatever_the_real_figure_and_the_rest_of_its_process_is_not(box, open_mpi, shm, env, is_told):
    box.shm(f"{shm}m")
    peer = box.peer({**PRELOAD, **env})
    ask = f"ctypes.CDLL('{open_mpi}').opal_path_df(b'/dev/shm', ctypes.byref(told := ctypes.c_uint64())), told.value"
    status, told = peer.evaluate(ask)
    assert status == 0 and (told > shm * MIB if is_told else told == shm * MIB)
    assert free(peer) == shm * MIB


@pytest.mark.parametrize(
    "shm, env, is_told",
    [
        ("64m", {}, True),
        ("1100m", {}, True),
        ("50%", {"SHMSPILL_MODE": "always"}, True),
        ("50%", {}, False),
        ("1100m", {"SHMSPILL_MIN_FREE": "512M"}, False),
        ("64m", {"SHMSPILL_NAMES": "!vllm_*"}, False),
    ],
)
def test_vllm_is_told_of_room_only_where_its_segments_get_it(box, shm, env, is_told):
    """Its region is shared before it is sized, so it gets no room but what it has as it is made."""
    box.shm(shm)
    (box.tmp / "vllm").mkdir()
    any_code = supplies.build("size_a_segment.c", "-shared", "-fPIC", output="extension.so")
    extension = shutil.copy(any_code, box.tmp / "vllm/_C.so")
    peer = box.peer({**PRELOAD, **env})
    peer.evaluate(f"ctypes.CDLL('{extension}') and None")
    assert (free(peer) != box.free()) == is_told
    fd = peer.open(SHM / "vllm_offload_engine.mmap", os.O_CREAT | os.O_EXCL | os.O_RDWR)
    assert place(peer, fd) == ("memfd" if is_told else "native")


def test_a_memfd_does_not_look_like_a_full_file_system(box):
    peer = box.peer()
    fd = peer.make("ucx_shm_posix_a")
    assert free(peer, fd) > 64 * MIB and free(peer, "/dev/shm/ucx_shm_posix_a") > 64 * MIB


# Files as the kernel writes them. Real limits are in test_docker.py and test_cgroup_v2.py.
CGROUPS = {
    "v2": (
        "0::/pod/job\n",
        {
            "pod/job/memory.max": "max",
            "pod/memory.max": 500 * MIB,
            "pod/memory.current": 400 * MIB,
            "pod/memory.stat": f"anon 1\nfile {300 * MIB}\nshmem 9\ninactive_file {60 * MIB}\nactive_file {40 * MIB}",
        },
    ),
    "v1": (
        "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n",
        {
            "memory/memory.limit_in_bytes": 500 * MIB,
            "memory/memory.usage_in_bytes": 400 * MIB,
            "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {60 * MIB}\ntotal_active_file {40 * MIB}",
        },
    ),
    # As on ECS, where the limit is the task's, and a container sees only its own cgroup.
    "v1, with a parent out of sight": (
        "4:memory:/ecs/task/1f\n",
        {
            "memory/memory.limit_in_bytes": 0x7FFF_FFFF_FFFF_F000,
            "memory/memory.usage_in_bytes": 400 * MIB,
            "memory/memory.stat": f"hierarchical_memory_limit {500 * MIB}\ntotal_active_file {100 * MIB}",
        },
    ),
}


@pytest.mark.parametrize("version", CGROUPS)
def test_the_figure_is_the_cgroups_free_memory_and_cache(box, version):
    membership, files = CGROUPS[version]
    root, peer = box.folder(), box.peer(TOLD)
    for name, text in {**files, "membership": membership}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    sandbox.mount(root, "/sys/fs/cgroup", flags=sandbox.BIND)
    sandbox.mount(root / "membership", f"/proc/{peer.getpid()}/cgroup", flags=sandbox.BIND)

    assert free(peer) == (200 - 8) * MIB
    fd = peer.make("ucx_shm_posix_a")
    assert peer.errno_of("posix_fallocate", fd, 0, 200 * MIB) == errno.ENOSPC
    (warning,) = warnings(peer.stderr())
    assert "192 MiB is left of 500 MiB. Raise the container's memory limit" in warning
    assert peer.fstat(fd).st_size == 0
    peer.posix_fallocate(fd, 0, 150 * MIB)
