"""Real cgroup v2 limits. A host has v1 or v2 for memory, and test_docker.py covers the one that this has."""

import re

import pytest
from harness import MIB, PROGRAMS, machine, nccl, supplies

# One worker boots the machine for all of them.
pytestmark = [pytest.mark.outside, pytest.mark.full, pytest.mark.xdist_group("qemu")]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    files = {
        "script": PROGRAMS / "cgroup_v2.sh",
        "nccl_segments": supplies.build_portable("nccl_segments.c"),
        "libnccl.so.2": nccl.release("2.21.5").library,
    }
    said = machine.run(tmp_path_factory.mktemp("machine"), files)
    print(said)
    return dict(section.split("\n", 1) for section in said.split("== ")[1:])


@pytest.mark.parametrize("job", ["fits", "full-of-cache"])
def test_nccl_is_rescued_within_the_limit(jobs, job):
    assert "failed to extend /dev/shm/nccl-" in jobs["bare"] and "status 0" not in jobs["bare"], jobs["bare"]
    assert jobs[job].endswith("status 0\noom_kill 0\n"), jobs[job]
    nccl.assert_split(jobs[job])


def test_the_page_cache_had_filled_the_limit(jobs):
    assert int(re.search(r"used (\d+)", jobs["full-of-cache"])[1]) > 250 * MIB


def test_past_a_parents_limit_there_is_an_error_and_no_oom_kill(jobs):
    said = jobs["too-large"]
    assert "is left of 300 MiB. Raise the container's memory limit" in said and "failed to extend" in said, said
    assert said.endswith("oom_kill 0\n")


def test_the_free_space_is_the_limit_at_the_root_of_a_cgroup_namespace(jobs):
    assert 80 <= int(re.search(r"Avail\s+(\d+)", jobs["own-namespace"])[1]) <= 92, jobs["own-namespace"]


@pytest.mark.parametrize("limit", ["max", "rsvd.max"])
def test_past_the_limit_on_huge_pages_segments_go_to_memfd(jobs, limit):
    """Past `max`, a page fault is a SIGBUS, although the pool has pages."""
    said = jobs[f"huge-{limit}"]
    assert said.endswith("status 0\noom_kill 0\n") and "SHMSPILL_DIR folder /hugetlbfs-0 is full" in said, said
    # Two ranks that reach the limit together may both give their pages back.
    assert nccl.places(said) in ({"hugetlbfs": 3, "memfd": 1}, {"hugetlbfs": 2, "memfd": 2}), said
