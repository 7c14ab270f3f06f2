"""The packaged library on old glibc and on aarch64."""

import re
from pathlib import Path

import pytest
from harness import nccl, supplies
from harness.box import TINY

pytestmark = pytest.mark.full

SCENARIOS = ["spill_once", "cancel", "signal_handler", "small_stack", "keep_errno", "bad_arguments", "leave_no_trace"]
DESCRIPTOR_SCENARIOS = ["move", "vfork_closes", "print_many_arguments", "handler_sizes", "high_numbers"]


@pytest.mark.parametrize("scenario", [*SCENARIOS, "fork_among_threads", "vfork_child"])
def test_scenario_on_old_glibc(box, old, scenario):
    box.shm(TINY)
    assert box.ok(*old.loader, old.host, scenario, env=old.env).stdout == "OK\n"


@pytest.fixture
def descriptor_hooks():
    return supplies.build_portable("descriptor_hooks.c", "-no-pie")


@pytest.mark.parametrize("scenario", [*DESCRIPTOR_SCENARIOS, "cancel_blocked"])
def test_descriptor_scenario_on_old_glibc(box, old, descriptor_hooks, scenario):
    assert box.ok(*old.loader, descriptor_hooks, scenario, env=old.env).stdout == "OK\n"


@pytest.fixture(params=["2.11.4", "2.13.4", "2.21.5"])
def late(request):
    return nccl.release(request.param), supplies.build_portable("nccl_segments.c", "-no-pie")


def test_nccl_loaded_late_on_old_glibc(box, old, late):
    release, program = late
    loader = *old.loader[:2], ":".join(map(str, (old.loader[2], *release.env.values())))
    assert re.search("No space left|failed to extend|Bus error", box.fails(*loader, program, release.library, 4, 4))
    box.shm("64m")
    nccl.assert_split(box.ok(*loader, program, release.library, 4, 4, env=old.env).stdout)
    (keeper,) = box.keepers()
    assert str(old.loader[0].parent) in Path(f"/proc/{keeper}/maps").read_text()
    box.assert_nothing_remains()


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
@pytest.mark.parametrize("scenario", ["spill_once", "cancel", "keep_errno", "close_all"])
def test_scenario_on_aarch64(box, arm, scenario, backing):
    box.shm(TINY)
    env = {**box.backing(backing), "LD_PRELOAD": "", "SHMSPILL_LOG": "info"}
    done = box.ok(*arm.loader, arm.host, scenario, env=env, privileged=True)
    assert done.stdout == "OK\n" and re.search(f"spilled to .*{backing}", done.stderr)
    box.assert_nothing_remains()


@pytest.fixture
def arm_descriptor_hooks():
    return supplies.build_portable("descriptor_hooks.c", "-no-pie", arch="aarch64")


@pytest.mark.parametrize("scenario", DESCRIPTOR_SCENARIOS)
def test_descriptor_scenario_on_aarch64(box, arm, arm_descriptor_hooks, scenario):
    assert box.ok(*arm.loader, arm_descriptor_hooks, scenario, privileged=True).stdout == "OK\n"


@pytest.fixture
def stress():
    return supplies.build_portable("stress.c", "-no-pie", arch="aarch64")


def test_processes_share_segments_on_aarch64(box, arm, stress):
    assert int(box.ok(*arm.loader, stress, "churn", 20_000, privileged=True).stdout.split()[1]) > 1000
    assert len(box.keepers()) == 1
    box.assert_nothing_remains()
