"""What the manual tells an image's author to expect after `shmspill enable`."""

import shutil
from pathlib import Path

import pytest
from harness import LIBRARY, supplies
from harness.box import eventually
from harness.docker import call
from harness.roots import COPY, FOLDER, ship

SEGMENT = Path(__file__).with_name("segment.c")


@pytest.fixture
def container(containers, tmp_path):
    shutil.copy(supplies.build(SEGMENT), folder := ship(tmp_path / "shmspill"))
    return containers.start(("-v", f"{folder}:{FOLDER}:ro", "-e", "SHMSPILL_LOG=info"), "sleep", "inf")


def enable(container):
    call("exec", container, f"{FOLDER}/shmspill", "enable")


@pytest.mark.outside
def test_ldd_lists_the_library(container):
    assert COPY not in call("exec", container, "ldd", "/bin/true").stdout
    enable(container)
    assert COPY in call("exec", container, "ldd", "/bin/true").stdout


@pytest.mark.outside
def test_su_keeps_the_library_and_drops_its_settings(container):
    enable(container)
    direct, under_su = (
        call("exec", container, *shell, "-c", "env; cat /proc/self/maps").stdout for shell in (["sh"], ["su", "-"])
    )
    assert COPY in direct and "SHMSPILL_LOG=info" in direct
    assert COPY in under_su and "SHMSPILL_LOG" not in under_su


@pytest.mark.outside
def test_docker_top_shows_the_keeper_once_a_name_has_spilled(container):
    enable(container)
    assert "shmspill-keeper" not in call("top", container).stdout
    call("exec", "--detach", container, f"{FOLDER}/segment", "serve")
    assert eventually(lambda: "shmspill-keeper" in call("top", container).stdout), call("top", container).stdout


def test_gdb_follows_the_fork_that_starts_the_keeper(box):
    gdb = supplies.tool("gdb", "gdb"), "--batch", "--nx", "--init-eval-command=set debuginfod enabled off"
    settings = "startup-with-shell off", f"environment LD_PRELOAD {LIBRARY}", "follow-fork-mode child"
    commands = *(f"set {setting}" for setting in settings), "catch exec", "run serve", "info proc cmdline"
    said = box.ok(*gdb, *(f"--eval-command={command}" for command in commands), supplies.build(SEGMENT)).stdout
    assert "cmdline = 'shmspill-keeper" in said, said
