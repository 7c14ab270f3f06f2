"""One worker's settings must not reach the keeper that holds other processes' names."""

import os
import resource
from pathlib import Path

import pytest
from harness.box import backing_of, eventually

LIMITS = {"CPU": 100, "AS": 8 << 30, "DATA": 4 << 30}


def keeper_of(name):
    return int(os.readlink(f"/dev/shm/{name}").split("/")[2])


def oom_score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def test_a_worker_that_offers_itself_to_the_oom_killer_does_not_offer_the_keeper(box):
    worker = box.peer()
    Path(f"/proc/{worker.getpid()}/oom_score_adj").write_text("1000")
    worker.make("ucx_shm_posix_a")
    assert oom_score(keeper_of("ucx_shm_posix_a")) <= oom_score("self") < oom_score(worker.getpid())


@pytest.mark.parametrize("name", LIMITS)
def test_a_soft_limit_is_lifted(box, name):
    worker, which = box.peer(), getattr(resource, f"RLIMIT_{name}")
    hard = resource.getrlimit(which)[1]
    resource.prlimit(worker.getpid(), which, (LIMITS[name], hard))
    worker.make("ucx_shm_posix_a")
    assert resource.prlimit(keeper_of("ucx_shm_posix_a"), which) == (hard, hard)


@pytest.mark.parametrize("name", LIMITS)
def test_a_keeper_with_a_hard_limit_serves_only_those_who_have_it_too(box, name):
    which = getattr(resource, f"RLIMIT_{name}")
    for segment in "ucx_shm_posix_a", "ucx_shm_posix_b":
        worker = box.peer()
        resource.prlimit(worker.getpid(), which, (LIMITS[name], LIMITS[name]))
        worker.make(segment)
    box.peer().make("ucx_shm_posix_other")
    assert keeper_of("ucx_shm_posix_a") == keeper_of("ucx_shm_posix_b")
    assert resource.prlimit(keeper_of("ucx_shm_posix_other"), which)[1] == resource.getrlimit(which)[1]


def test_a_keeper_takes_no_more_work_long_before_its_processor_time_runs_out(box):
    """Workers come and go, each within its limit, while the keeper's time adds up."""
    limited = ("prlimit", "--cpu=1")
    box.peer(before=limited).make("ucx_shm_posix_kept", b"kept")
    first = keeper_of("ucx_shm_posix_kept")

    def work_goes_elsewhere():
        worker = box.peer(before=limited)
        worker.evaluate(
            "[(os.close(make('ucx_shm_posix_brief')), shm_unlink('ucx_shm_posix_brief')) for _ in range(500)]"
        )
        worker.exit()
        return box.keepers() != [first]

    assert eventually(work_goes_elsewhere, 120)
    assert box.peer().contents("ucx_shm_posix_kept") == b"kept"


def test_a_workers_scheduling_is_undone(box):
    worker = box.peer()
    os.sched_setscheduler(worker.getpid(), os.SCHED_BATCH, os.sched_param(0))
    os.sched_setaffinity(worker.getpid(), [min(os.sched_getaffinity(0))])
    assert backing_of(worker.where(worker.make("ucx_shm_posix_a"))) == "memfd"
    keeper = keeper_of("ucx_shm_posix_a")
    assert os.sched_getscheduler(keeper) == os.SCHED_OTHER and os.sched_getaffinity(keeper) >= os.sched_getaffinity(0)
