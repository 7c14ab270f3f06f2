"""The recipe in a real Apptainer, which shares the host's /dev/shm and pids unless told otherwise."""

import subprocess
from pathlib import Path

import pytest
from harness import confinement, docker, nccl, supplies
from harness.box import SHM

IMAGE = Path("/var/lib/image")


class Apptainer:
    """Runs a folder image, which needs no loop device or FUSE. Make it outside the box, which cannot download."""

    def __init__(self) -> None:
        confinement.require()
        self.programs, self.root = supplies.fetch("apptainer") / "bin", supplies.fetch("debian") / "root.tar"
        self.library, self.mounts = docker.library(), docker.job_mounts()

    def start(self, box) -> None:
        confinement.enter(box)
        self.box = box
        IMAGE.mkdir()
        box.ok("tar", "-xf", self.root, "-C", IMAGE, "--exclude=./dev/*")

    def recipe(self) -> tuple[str, ...]:
        return "--bind", f"{self.library}:/libshmspill.so", "--env", "LD_PRELOAD=/libshmspill.so"

    def run(self, options, *command) -> "subprocess.CompletedProcess[str]":
        mounts = (f"--bind={mount}" for mount in self.mounts)
        env = {"PATH": f"{self.programs}:/usr/bin:/usr/sbin"}
        done = self.box.run("apptainer", "exec", *mounts, *options, IMAGE, *command, env=env, privileged=True)
        return subprocess.CompletedProcess(done.args, done.returncode, done.stderr + done.stdout)


@pytest.fixture
def apptainer():
    return Apptainer()


@pytest.mark.parametrize("options", [(), ("--cleanenv",)], ids=["plain", "cleanenv"])
def test_nccl_is_rescued(box, apptainer, options):
    apptainer.start(box)
    bare = apptainer.run(options, *docker.NCCL, 4, 4)
    for left_by_the_failure in SHM.glob("nccl-*"):
        left_by_the_failure.unlink()
    nccl.assert_fails_then_splits(bare, apptainer.run((*options, *apptainer.recipe()), *docker.NCCL, 4, 4))
    box.assert_nothing_remains()


def test_contain_is_a_cure_by_itself(box, apptainer):
    apptainer.start(box)
    done = apptainer.run(["--contain"], *docker.NCCL, 4, 4)
    assert done.returncode == 0 and nccl.places(done.stdout) == {"native": 16}, done.stdout


def test_a_keeper_that_has_a_name_leaves_after_a_contained_run(box, apptainer):
    apptainer.start(box)
    options = "--contain", *apptainer.recipe(), "--env", "SHMSPILL_NAMES=**"
    done = apptainer.run(options, "sh", "-c", "echo kept >/dev/shm/name; grep -h keeper /proc/[0-9]*/comm")
    assert "shmspill-keeper\n" in done.stdout, done.stdout
    box.assert_nothing_remains()
