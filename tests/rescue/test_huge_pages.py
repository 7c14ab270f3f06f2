"""Transparent huge pages: used where the kernel allows, and never a cause of other bytes."""

import errno
import re
from pathlib import Path

import pytest
from harness import MIB, Missing, selection, supplies
from harness.box import ALWAYS, PRELOAD, TINY, backing_of, figure
from harness.system import KERNEL, refusing

SIZE = 9_637_892


def huge_mib(peer):
    return int(re.search(r"ShmemPmdMapped: +(\d+)", peer.evaluate("open('/proc/self/smaps_rollup').read()"))[1]) >> 10


def filled(peer, name="nccl-shm-send-a", where="memfd"):
    fd = peer.make(name, size=SIZE)
    assert backing_of(peer.where(fd)) == where
    mapping = peer.map_in(fd)
    assert peer.peek(mapping, 0, SIZE) == bytes(SIZE)
    assert (peer.fstat(fd).st_size, peer.fstat(fd).st_blocks * 512) == (SIZE, -(-SIZE // 4096) * 4096)
    return mapping


@pytest.fixture
def kernel_collapses():
    setting = Path("/sys/kernel/mm/transparent_hugepage/shmem_enabled")
    if KERNEL < (6, 1) or not setting.exists() or "[deny]" in setting.read_text():
        raise Missing("needs Linux 6.1 with transparent huge pages")


@pytest.mark.parametrize("shm, where", [(TINY, "memfd"), (TINY, "tmpfs"), ("64m", "native"), ("16g", "native")])
def test_creator_and_peer_map_huge_pages(box, kernel_collapses, shm, where):
    env = PRELOAD if where == "native" else box.backing(where)
    # A compaction that is slow on a busy machine ends the attempt, as it should.
    for attempt in range(10):
        box.shm(shm)
        creator, peer = box.peer(env), box.peer(env)
        filled(creator, f"nccl-shm-send-{attempt}", where)
        peer.touch_all(peer.map_in(peer.shm_open(f"nccl-shm-send-{attempt}")))
        if huge_mib(creator) == 8:
            break
    assert huge_mib(creator) == huge_mib(peer) == 8


@pytest.mark.parametrize("refusal", ["setting", "old kernel", "no free huge page", "denied to the process"])
@pytest.mark.parametrize("shm, where", [(TINY, "memfd"), ("64m", "native")])
def test_without_huge_pages_the_bytes_are_the_same_and_nothing_is_said(box, refusal, shm, where):
    box.shm(shm)
    code = {"old kernel": errno.EINVAL, "no free huge page": errno.ENOMEM}.get(refusal)
    env = {**PRELOAD, "SHMSPILL_HUGEPAGES": "off" if refusal == "setting" else "auto"}
    peer = box.peer(env, refusing("madvise", code) if code else ())
    if refusal == "denied to the process":
        peer.c("prctl", 41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE
    filled(peer, where=where)
    assert huge_mib(peer) == 0 and peer.stderr() == ""


def test_allocating_a_range_commits_that_range_only(box):
    peer = box.peer()
    fd = peer.make("ucx_shm_posix_a", size=1 << 30)
    peer.posix_fallocate(fd, 3 * MIB, 6 * MIB)
    assert backing_of(peer.where(fd)) == "memfd"
    assert (peer.fstat(fd).st_size, peer.fstat(fd).st_blocks * 512) == (1 << 30, 6 * MIB)


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_processes_that_allocate_and_write_at_once_lose_no_byte(box, backing):
    rounds = selection.count(plain=30, full=150)
    assert box.ok(supplies.build("stress.c"), "grow", rounds, env=box.backing(backing)).stdout == "OK\n"


@pytest.mark.parametrize("name, mapped_at_once", [("nccl-shm-send-a", True), ("torch_1_2_3", True), ("psm_a", False)])
@pytest.mark.parametrize("where", ["native", "memfd"])
def test_only_a_creator_that_uses_every_page_gets_them_mapped_at_once(box, where, name, mapped_at_once):
    def resident_after_mapping(peer, fd):
        peer.map_in(fd)
        return figure(f"/proc/{peer.getpid()}/status", "RssShmem") << 10

    creator, other = box.peer(PRELOAD if where == "native" else PRELOAD | ALWAYS), box.peer()
    fd = creator.make(name, size=MIB)
    creator.posix_fallocate(fd, 0, MIB)
    assert backing_of(creator.where(fd)) == where
    assert (resident_after_mapping(creator, fd) > MIB / 2) == mapped_at_once
    assert resident_after_mapping(other, other.shm_open(name)) == 0
