"""The recipe and the epilog, under a real Slurm that tracks processes by cgroup."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from harness import COMMAND, ROOT, confinement, nccl
from harness.box import SHM, eventually
from harness.slurm import Slurm

RUN = COMMAND, "run", "--"
SPILL = "env SHMSPILL_NAMES={0} fallocate -l 100M /dev/shm/{0}"
# Slurm logs this for each process that it finds in a step whose tasks have ended. It then waits a second.
KILLED = "killing process"


@pytest.fixture
def slurm():
    with confinement.own_cgroup("freezer") as freezer:
        yield Slurm(freezer)


def steps_log():
    return Path("/var/log/steps").read_text()


def test_nccl_is_rescued_under_srun_and_sbatch(box, slurm, release):
    job = release.command()
    slurm.start(box)

    def in_batch(*command):
        return slurm.sbatch(shlex.join(map(str, command)))

    for submit in lambda *command: slurm.run("srun", *command), in_batch, lambda *command: in_batch("srun", *command):
        bare = submit(*job)
        assert bare.returncode != 0 and "No space left on device" in bare.stdout + bare.stderr
        assert slurm.becomes_idle()
        for left_by_the_failure in SHM.glob("nccl-*"):
            left_by_the_failure.unlink()
        spilled = submit(*RUN, *job)
        assert spilled.returncode == 0, spilled
        nccl.assert_split(spilled.stdout)
        assert not box.leftovers()


def test_slurm_has_nothing_to_kill_or_wait_for_when_a_step_that_spilled_ends(box, slurm, release):
    job = release.command()
    slurm.start(box)
    for command in job, SPILL.format("left").split(), ("timeout", "60", *job):
        assert slurm.run("srun", *RUN, *command).returncode == 0
        assert not box.leftovers() and KILLED not in steps_log(), command
    # The log does show a process that stays behind.
    assert slurm.run("srun", "sh", "-c", "sleep 60 </dev/null >/dev/null 2>&1 &").returncode == 0
    assert eventually(lambda: KILLED in steps_log())


def test_a_name_lasts_until_the_last_task_of_its_step_has_ended(box, slurm):
    slurm.start(box)
    tasks = f"""
        if [ "$SLURM_PROCID" = 0 ]; then echo $$ >first; exec {SPILL.format("passed")}; fi
        until [ -s first ] && ! [ -e "/proc/$(cat first)" ]; do sleep .05; done
        exec wc -c /dev/shm/passed
    """
    done = slurm.run("srun", "--ntasks=2", *RUN, "sh", "-c", tasks)
    assert done.stdout == f"{100 << 20} /dev/shm/passed\n", done.stderr
    box.assert_nothing_remains()


@pytest.mark.parametrize("has_epilog", [False, True], ids=["bare", "epilog"])
def test_the_epilog_leaves_no_dead_link_and_spares_a_running_job(box, slurm, has_epilog):
    folder = box.tmp / "slurm"
    folder.mkdir()
    shutil.copy(COMMAND, folder)
    epilog = shutil.copy(ROOT / "deploy/slurm-epilog.sh", folder)
    slurm.start(box, **({"Epilog": epilog} if has_epilog else {}))
    waiting = f"{SPILL.format('live')}; until [ -e go ]; do sleep .05; done; cat /dev/shm/live | wc -c >size"
    running = box.start("srun", *RUN, "sh", "-c", waiting, env=slurm.env)
    assert eventually((SHM / "live").is_symlink)

    # A task that is killed cannot see its keeper off. This one's name is another user's.
    as_user = "setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"
    killed = slurm.run("srun", *as_user, *RUN, "sh", "-c", f"{SPILL.format('dead')}; kill -KILL $$")
    assert killed.returncode == 137, killed.stderr
    assert eventually(lambda: len(slurm.run("squeue", "--noheader").stdout.splitlines()) == 1)
    next_job = slurm.run("srun", *as_user, "dd", "if=/dev/null", "of=/dev/shm/dead", "oflag=nofollow")
    if has_epilog:
        assert next_job.returncode == 0, next_job.stderr
        os.unlink(SHM / "dead")
    else:
        assert "Too many levels of symbolic links" in next_job.stderr

    (box.tmp / "go").touch()
    assert running.wait(60) == 0 and (box.tmp / "size").read_text() == f"{100 << 20}\n"
    assert slurm.becomes_idle() and bool(box.leftovers()) != has_epilog
