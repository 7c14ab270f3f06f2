"""Real programs where /dev/shm is missing or read-only."""

import json
import sys

import pytest
from harness import PROGRAMS, stand_in, supplies
from harness.box import PRELOAD, eventually, warnings
from harness.stand_in import LACKS, MULTIPROCESSING


def compare_runs(box, lack, python, method, *tasks):
    stand_in.without_shm(box, lack)
    command = python, PROGRAMS / "parallel.py", method, *tasks
    bare, preloaded = (box.ok(*command, env=env) for env in ({}, PRELOAD))
    stand_in.assert_tasks_need_the_library(json.loads(bare.stdout), json.loads(preloaded.stdout), lack)
    assert warnings(preloaded.stderr) == [] and box.keepers() == []
    # OpenMP leaves a small file of its own for each process that ends by `_exit`.
    assert eventually(lambda: all(name.startswith("__KMP_") for name in stand_in.names())), stand_in.names()


@pytest.fixture
def upstream():
    return supplies.fetch("torch") / "bin/python"


@pytest.fixture
def debian():
    return supplies.fetch("debian-python") / "usr/bin/python3.11"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("lack", LACKS)
def test_multiprocessing(box, lack, method):
    compare_runs(box, lack, sys.executable, method, *MULTIPROCESSING)


@pytest.mark.parametrize("lack", LACKS)
def test_multiprocessing_in_debians_python(box, lack, debian):
    compare_runs(box, lack, debian, "fork", *MULTIPROCESSING)


@pytest.mark.parametrize("lack", LACKS)
def test_multiprocessing_and_joblib_in_upstream_python(box, lack, upstream):
    compare_runs(box, lack, upstream, "fork", *MULTIPROCESSING, "joblib")


@pytest.mark.parametrize("lack", LACKS)
def test_a_data_loader_with_workers(box, lack, upstream):
    compare_runs(box, lack, upstream, "fork", "loader")


@pytest.mark.parametrize("lack", LACKS)
def test_a_shared_array_that_needs_no_lock(box, lack):
    """Python asks statvfs whether the array fits in /dev/shm, and catches no error."""
    stand_in.without_shm(box, lack)
    command = sys.executable, "-c", "import multiprocessing; print(len(multiprocessing.RawArray('B', 1000)))"
    assert "/dev/shm" in box.fails(*command)
    assert box.ok(*command, env=PRELOAD).stdout == "1000\n"
