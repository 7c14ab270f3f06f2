"""Checkpoints and caches that real programs keep in /dev/shm, with SHMSPILL_NAMES='**'."""

import re

import pytest
from harness import MIB, PROGRAMS, supplies
from harness.box import SHM, warnings

FOLDER = SHM / "job"

pytestmark = pytest.mark.parametrize("backing", ["memfd", "tmpfs"])


@pytest.fixture
def staging(request):
    return supplies.fetch(request.param) / "bin/python", PROGRAMS / "staging.py"


def write_then_read(box, backing, *program, failure):
    """Each in a process of its own. Returns what the two printed."""
    assert re.search(failure, said := box.fails(*program, "write", FOLDER)), said
    box.shm("64m")
    env = {**box.backing(backing), "SHMSPILL_NAMES": "**"}
    runs = [box.ok(*program, task, FOLDER, env=env) for task in ("write", "read")]
    assert [warnings(run.stderr) for run in runs] == [[], []]
    assert box.free() > 63 * MIB
    box.ok("rm", "-r", FOLDER, env=env)
    box.assert_nothing_remains()
    return [run.stdout for run in runs]


@pytest.mark.parametrize("staging", ["torch"], indirect=True)
def test_a_checkpoint_is_saved_and_loaded(box, staging, backing):
    write_then_read(box, backing, *staging, "checkpoint", failure="unexpected pos|file write failed|iostream error")


@pytest.mark.parametrize("staging", ["datasets"], indirect=True)
def test_a_datasets_cache_is_built_once_and_then_used(box, staging, backing):
    said = write_then_read(box, backing, *staging, "dataset", failure="No space left on device")
    assert said == ["generating\n", ""]
