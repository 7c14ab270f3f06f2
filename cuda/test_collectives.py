"""Real collectives, each job run three ways: a large /dev/shm, a small one, and the small one with the library."""

from dataclasses import dataclass

import pytest
from harness import MIB, gpu, nccl
from harness.box import BACKINGS, PRELOAD, in_box

pytestmark = pytest.mark.xdist_group("gpu")

CASES = 6 * 3 * 4  # collectives, types, sizes


@dataclass
class Reference:
    """A job that has passed on a large /dev/shm and failed on one of `small` MiB."""

    job: gpu.Job
    size: int
    native: gpu.Outcome
    small: int


def reference(job, size, transport="SHM"):
    def run(box):
        box.shm("16g")
        native = job.run(box, {}, size=size)
        assert native.passed, native
        assert len(native.results) == CASES * job.ranks
        assert native.transports == {transport} and native.places == {"native"}

        # A job that fits in 64 MB gets half of what it needs, so that every job has a failure to be rescued from.
        needed = native.segment_bytes / MIB
        small = 64 if needed > 64 else max(int(needed / 2), 1)
        print(f"{job}: {needed:.0f} MiB of segments, run on {small} MiB")
        box.shm(f"{small}m")
        bare = job.run(box, {}, size=size)
        assert not bare.passed, bare
        return native, small

    return Reference(job, size, *in_box(run))


def assert_matches_reference(box, reference, backing):
    box.shm(f"{reference.small}m")
    spilled = reference.job.run(box, {**box.backing(backing), "SHMSPILL_LOG": "info"}, size=reference.size)
    assert spilled.passed, spilled
    assert spilled.results == reference.native.results
    assert spilled.transports == reference.native.transports and "spilled to" in spilled.log
    found = nccl.bytes_by_place(spilled.log)
    assert found[backing] and found["native"] <= nccl.usable(reference.small * MIB), found
    # A smaller /dev/shm may have no room for a single segment.
    assert found["native"] > 2 * MIB or reference.small < 64, found
    box.assert_nothing_remains()


def case(ranks, launch):
    marks = [pytest.mark.gpu_quick] if (ranks, launch) == (4, "threads") else []
    return pytest.param((ranks, launch), id=f"{ranks}-{launch}", marks=marks)


# Its scope lets the three backings share one reference.
@pytest.fixture(
    scope="module", params=[case(ranks, launch) for ranks in (2, 4, 8) for launch in ("threads", "processes")]
)
def one_host(request):
    return reference(gpu.Job(*request.param), 64 * MIB)


@pytest.mark.parametrize("backing", BACKINGS)
def test_collectives_match_a_large_shm_bit_for_bit(box, one_host, backing):
    assert_matches_reference(box, one_host, backing)


@pytest.fixture
def under_mpiexec():
    return reference(gpu.Job(4, "mpiexec"), 4 * MIB)


@pytest.mark.gpu_quick
def test_four_ranks_under_mpiexec(box, under_mpiexec):
    assert under_mpiexec.small == 64
    assert_matches_reference(box, under_mpiexec, "memfd")


@pytest.fixture(params=["2.18.3", "2.28.9"])
def many_hosts(request):
    return reference(gpu.Job(4, "hosts", request.param), 2 * MIB, "NET")


def test_the_multi_node_path_on_unmodified_nccl(box, many_hosts):
    assert_matches_reference(box, many_hosts, "memfd")


@pytest.fixture
def stock():
    return gpu.Job(4, "processes", is_stock=True)


def test_recent_nccl_with_a_process_for_each_rank_needs_no_rescue_and_is_not_harmed(box, stock):
    bare, preloaded = (stock.run(box, env, size=4 * MIB) for env in ({}, PRELOAD))
    print(f"{stock}: via {bare.transports}, with {bare.segment_bytes / MIB:.0f} MiB of segments")
    assert bare.passed, bare
    assert preloaded.passed, preloaded
    assert len(bare.results) == CASES * stock.ranks and preloaded.results == bare.results
    assert preloaded.transports == bare.transports
    box.assert_nothing_remains()
