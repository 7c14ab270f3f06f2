"""PyTorch DDP under torchrun."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LIBRARY, MIB, Missing, gpu, nccl

pytestmark = pytest.mark.xdist_group("gpu")


@pytest.fixture(scope="module")
def python():
    gpu.require()
    for candidate in sys.executable, "python3":
        if subprocess.run([candidate, "-c", "import torch; assert torch.cuda.is_available()"]).returncode == 0:
            return candidate
    raise Missing("needs a python3 whose PyTorch has CUDA")


@pytest.fixture(scope="module")
def job():
    return gpu.Job(4, "processes")


def train(box, python, job, shm, *preload):
    box.shm(shm)
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=4", "--master-addr=127.0.0.1"
    env = {
        **job.env,
        "LD_PRELOAD": ":".join(map(str, (job.library, *preload))),
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "SHMSPILL_LOG": "info",
    }
    done = box.run(python, *torchrun, Path(__file__).with_name("train.py"), env=env, timeout=120)
    return gpu.Outcome(done.returncode == 0, done.stdout + done.stderr)


def test_ddp_with_loader_workers_has_the_losses_and_weights_of_a_large_shm(box, python, job):
    native = train(box, python, job, "16g")
    assert native.passed, native
    assert len(native.results) == 4 * 7 and native.transports == {"SHM"}
    assert len({result.split()[-1] for result in native.results if "weights" in result}) == 1

    bare = train(box, python, job, "64m")
    assert not bare.passed, bare

    spilled = train(box, python, job, "64m", LIBRARY)
    assert spilled.passed, spilled
    assert spilled.results == native.results
    assert spilled.transports == {"SHM"}
    # The job reports only NCCL's segments that stayed in /dev/shm. The log has the others.
    assert 0 < nccl.bytes_by_place(spilled.log)["native"] <= nccl.usable(64 * MIB)
    assert re.search("nccl-.* spilled to memfd", spilled.log)
    assert re.search("torch_.* spilled to memfd", spilled.log)
    box.assert_nothing_remains()
