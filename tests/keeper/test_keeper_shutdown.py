"""SIGTERM: the keeper serves a job that is shutting down, and then does not hold it open."""

import os
import signal
import subprocess
import time

import pytest
from harness import PROGRAMS, machine, sandbox, supplies

STEP = "/job_7/step_0/user"
# Several of the keeper's looks at the job.
A_WHILE = 1.5


def place_in(box, pid, cgroup):
    """Changes what /proc says, since a test may have no right to make real cgroups."""
    membership = box.tmp / f"cgroup-{pid}"
    membership.write_text(f"0::{cgroup}\n")
    sandbox.mount(membership, f"/proc/{pid}/cgroup", flags=sandbox.BIND)


def start_job(box):
    """A rank and its keeper, in a cgroup that the test, like Slurm's daemon, is outside of."""
    rank = box.peer()
    rank.make("ucx_shm_posix_a", b"kept")
    (keeper,) = box.keepers()
    for pid in rank.getpid(), keeper:
        place_in(box, pid, f"{STEP}/task_0")
    return rank, keeper


@pytest.mark.parametrize("cgroup", ["task_0", "task_0/below", "task_1"])
def test_it_serves_the_jobs_last_process_and_then_leaves(box, cgroup):
    (rank, keeper), last = start_job(box), box.peer()
    last.make("ucx_shm_posix_b")  # It finds the keeper before /proc is changed.
    place_in(box, last.getpid(), f"{STEP}/{cgroup}")
    os.kill(keeper, signal.SIGTERM)
    rank.exit()
    time.sleep(A_WHILE)
    assert last.contents("ucx_shm_posix_a") == b"kept"
    last.make("ucx_shm_posix_checkpoint")
    last.process.kill()  # It stays a zombie, which keeps no job open.
    box.assert_nothing_remains()


def test_keepers_do_not_wait_for_each_other(box):
    rank = box.peer(before=("prlimit", "--nofile=32"))
    rank.make_many([f"ucx_shm_posix_{number}" for number in range(40)])
    rank.exit()
    keepers = box.keepers()
    assert len(keepers) > 1
    for keeper in keepers:
        place_in(box, keeper, STEP)
    for keeper in keepers:
        os.kill(keeper, signal.SIGTERM)
    box.assert_nothing_remains()


def test_a_supervisor_of_another_user_may_wait_inside_the_cgroup(box):
    rank = box.peer(user=1001)
    rank.make("ucx_shm_posix_a")
    rank.exit()
    (keeper,), supervisor = box.keepers(), box.peer({})
    for pid in keeper, supervisor.getpid():
        place_in(box, pid, STEP)
    supervisor.kill(keeper, signal.SIGTERM)
    box.assert_nothing_remains()


def test_a_signal_from_the_job_itself_loses_no_name(box):
    rank, keeper = start_job(box)
    rank.kill(keeper, signal.SIGTERM)
    time.sleep(A_WHILE)
    assert rank.contents("ucx_shm_posix_a") == b"kept"


def test_a_stray_kill_is_forgotten_and_names_still_outlive_their_creator(box):
    rank, keeper = start_job(box)
    subprocess.run(["sh", "-c", f"kill {keeper}"], check=True)
    rank.exit()
    time.sleep(A_WHILE)
    assert box.peer().contents("ucx_shm_posix_a") == b"kept"


@pytest.mark.outside
def test_a_real_cgroup_empties(tmp_path):
    files = {
        "script": PROGRAMS / "cgroup_shutdown.sh",
        "program": supplies.build_portable("leave_a_name.c"),
    }
    said = [line.strip() for line in machine.run(tmp_path, files).splitlines()]
    assert said == ["shutting down: shmspill-keeper sleep", "ucx_shm_posix_left", "ended:"]
