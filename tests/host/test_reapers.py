"""A keeper is an orphan, so it falls to a container's first process or to a subreaper. They must not notice."""

import os
from pathlib import Path

import pytest
from harness import LIBRARY, supplies
from harness.box import PRELOAD, eventually, unless_gone
from harness.moves import TOO_LARGE
from harness.segments import produce

CONTAINER = "unshare", "-pf", "--mount-proc", "--kill-child"
SCENARIOS = [
    *("only_a_keeper", "a_keeper_comes_meanwhile", "a_keeper_ends_meanwhile", "a_keeper_has_ended"),
    *("a_keeper_is_only_peeked_at", "a_keeper_is_stopped", "another_orphan", "a_signal_interrupts"),
    "sigchld_is_ignored",
]


def processes(name):
    """The state of each process of that name."""
    states = []
    for path in Path("/proc").glob("[0-9]*"):
        with unless_gone():
            states += (path / "stat").read_text().partition(f"({name}) ")[2][:1]
    return states


@pytest.mark.parametrize("function", ["wait", "waitpid", "wait3", "wait4", "waitid"])
@pytest.mark.parametrize("role", ["first", "subreaper", "subreaper before exec"])
def test_a_wait_for_any_child_passes_over_keepers(box, role, function):
    for scenario in SCENARIOS:
        box.shm("64m")
        command = *CONTAINER * (role == "first"), supplies.build("reaper.c"), role, function, scenario
        box.ok(*command, env=PRELOAD, privileged=True)


def test_a_launcher_gets_its_worker_though_the_keeper_leaves_first(box):
    launcher = box.peer_in_other_container()
    launcher.close(produce(launcher, "memfd"))
    worker = launcher.fork_idle_child()
    launcher.shm_unlink("frames")
    launcher.ask("wait")
    assert box.keepers() and eventually(lambda: not box.keepers())
    (first,) = Path(f"/proc/{launcher.process.pid}/task/{launcher.process.pid}/children").read_text().split()
    os.kill(int(Path(f"/proc/{first}/task/{first}/children").read_text().split()[-1]), 9)
    assert launcher.answer() == (worker, 9)


@pytest.fixture
def bwrap():
    return supplies.fetch("bubblewrap") / "usr/bin/bwrap", "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc"


@pytest.mark.parametrize("env", [PRELOAD, {}], ids=["bwrap is preloaded", "only its job is"])
@pytest.mark.parametrize("leaves_a_name", [True, False], ids=["a name is left", "none is"])
def test_a_job_under_bubblewrap_ends(box, bwrap, leaves_a_name, env):
    job = box.peer(env, (*bwrap, "--setenv", "LD_PRELOAD", LIBRARY), privileged=True)
    produce(job, "memfd")
    assert box.keepers() and len(processes("bwrap")) == 2
    if not leaves_a_name:
        job.shm_unlink("frames")
    job.exit()
    # The second is the sandbox's first process. While it stays, a pipe that carries the job's output does not end.
    assert eventually(lambda: not processes("bwrap") and not box.keepers())


def test_zombies_do_not_pile_up_under_a_first_process_that_never_waits(box):
    script = 'exec 3<&0; LD_PRELOAD="$0" "$@" <&3 & exec sleep infinity'
    job = box.peer({}, (*CONTAINER, "sh", "-c", script, LIBRARY), privileged=True)
    for spill in range(3):
        job.close(job.make("frames", size=TOO_LARGE))
        job.shm_unlink("frames")
        assert box.keepers()
        # An idle keeper leaves after 3 s. The first has no reason to stay.
        assert eventually(lambda: not box.keepers(), 5 if spill else 30) or spill
    assert processes("shmspill-keeper").count("Z") == 1
