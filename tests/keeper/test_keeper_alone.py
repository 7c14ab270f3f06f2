"""A container with a /dev/shm of its own but the host's pids, as Apptainer's --contain makes, leaves no keeper."""

import os
import signal

import pytest
from harness.box import PRELOAD, SHM, backing_of, eventually
from harness.system import with_own_tmpfs

CONTAINED = with_own_tmpfs(SHM)


def leave_a_name(box, before, name="ucx_shm_posix_a"):
    """Returns a process that has made the name, and the keeper that it started."""
    others, peer = set(box.keepers()), box.peer(PRELOAD, before, privileged=True)
    assert backing_of(peer.where(peer.make(name, b"kept"))) == "memfd"
    (keeper,) = set(box.keepers()) - others
    return peer, keeper


def wait_until_gone(box, keeper):
    assert eventually(lambda: keeper not in box.keepers(), 60)


@pytest.mark.parametrize("namespaces", [(), ("-Ur",)], ids=["as root", "in a user namespace"])
def test_a_keeper_leaves_when_no_other_process_can_reach_its_shm(box, namespaces):
    peer, keeper = leave_a_name(box, with_own_tmpfs(SHM, *namespaces))
    peer.exit()
    wait_until_gone(box, keeper)


def test_keepers_do_not_keep_each_other(box):
    peer = box.peer(PRELOAD, (*CONTAINED, "prlimit", "--nofile=32"), privileged=True)
    peer.make_many([f"ucx_shm_posix_{number}" for number in range(40)])
    assert len(box.keepers()) > 1
    peer.exit()
    assert eventually(lambda: not box.keepers(), 60)


def test_a_keeper_stays_while_any_process_can_reach_its_shm(box):
    # One has mounts of its own, but the /dev/shm of the test. The other's creator leaves a child behind.
    sharing, _ = leave_a_name(box, ("unshare", "-m"))
    contained, keeper = leave_a_name(box, CONTAINED)
    child = contained.fork_idle_child()
    sharing.exit()
    contained.exit()
    # A keeper that is deserted later shows that those two have had the time to leave.
    deserted, witness = leave_a_name(box, CONTAINED)
    deserted.exit()
    wait_until_gone(box, witness)

    assert box.peer().contents("ucx_shm_posix_a") == b"kept"
    visitor = box.peer(PRELOAD, ("nsenter", "--mount", "--target", child), privileged=True)
    assert visitor.contents("ucx_shm_posix_a") == b"kept"
    visitor.exit()
    os.kill(child, signal.SIGKILL)
    wait_until_gone(box, keeper)
