"""The segments of Open MPI's components that need other hardware or a later release, by their call sequence."""

import os

import pytest
from harness import MIB
from harness.box import PRELOAD, SHM

CREATE = os.O_CREAT | os.O_RDWR
NAMES = [
    "osc_ucx.node-1.example.1a2b0001.0.3",
    "xhc_shmem_seg.1000@node-1.1a2b0001.0:3_ctrl:0",
    "xhc_shmem_seg.1000@node-1.1a2b0001.0:3_cico:0:1",
    "xhc_shmem_seg.1000.439025665:0:3.ctrl:0:0:0:0",
    "acoll_coll_shmem_seg.1000.1a2b0001.0:3-8",
    "shmem_job_439025665_pe_0",
]


def create(rank, name):
    """The calls of `opal_shmem_segment_create`, with a size that fits twice, and not thrice."""
    rank.ftruncate(fd := rank.open(SHM / name, CREATE, 0o600), 30 * MIB)
    has_moved = (SHM / name).is_symlink()
    mapping = rank.map_in(fd)
    rank.close(fd)
    return mapping, has_moved


@pytest.mark.parametrize("name", NAMES)
def test_the_segments_move_when_sized_and_a_peer_attaches(box, name):
    names = [f"{name}{index}" for index in range(3)]
    native = box.peer({})
    with pytest.raises(ChildProcessError, match="ended with -7"):
        for each in names:
            native.touch_all(create(native, each)[0])

    box.shm("64m")
    leader, other = box.peer(), box.peer()
    for each in names:
        mapping, has_moved = create(leader, each)
        attached = other.map_in(other.open(SHM / each, os.O_RDWR))
        other.touch_all(attached)
        leader.unlink(SHM / each)
        other.poke(attached, 29 * MIB, b"reduced")
        assert has_moved == (each == names[-1]) and leader.peek(mapping, 29 * MIB, 7) == b"reduced"
    assert leader.stderr() == other.stderr() == ""
    box.assert_nothing_remains()


def test_a_users_file_with_such_a_prefix_stays(box):
    user = box.peer(PRELOAD)
    for name in "osc_ucx.log", "xhc_shmem_seg.txt", "acoll_coll_shmem_seg.tar.gz", "shmem_job_17.out":
        user.ftruncate(user.open(SHM / name, CREATE, 0o600), 100 * MIB)
        assert not (SHM / name).is_symlink()
