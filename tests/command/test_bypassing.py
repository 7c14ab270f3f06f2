"""Programs whose calls bypass the library although it is loaded, and what the command says of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import COMMAND, supplies
from harness.box import ALWAYS, PRELOAD, SHM, eventually
from harness.doctor import doctor, said

# The check that docs/command.md gives to users.
SPILL_ALL_AND_SAY_SO = {**PRELOAD, **ALWAYS, "SHMSPILL_NAMES": "**", "SHMSPILL_LOG": "info"}


@pytest.fixture
def rclone():
    """conda-forge's build is linked dynamically. With no configuration it knows only local folders."""
    return supplies.fetch("rclone") / "bin/rclone", f"--config={os.devnull}"


def test_doctor_counts_a_go_program_as_without_the_library(box, rclone):
    (box.tmp / "data").write_text("precious")
    box.ok("cp", "data", SHM, env=SPILL_ALL_AND_SAY_SO)
    box.ok(*rclone, "copy", "--exclude=.shmspill-*/**", SHM, "copied", env=PRELOAD)
    assert (SHM / "data").is_symlink() and not (box.tmp / "copied/data").exists()

    waiting = box.start(*rclone, "rcat", "out", stdin=subprocess.PIPE, env=PRELOAD)
    assert eventually(lambda: "libshmspill" in Path(f"/proc/{waiting.pid}/maps").read_text())
    warned = said(doctor(box, env=PRELOAD), "warning")
    assert f"their own system calls: pid {waiting.pid} ({rclone[0]}, a Go program) -> " in warned
    assert warned.count(f"pid {waiting.pid} (") == 1


def test_doctor_does_not_advise_a_preload_for_a_static_program(box):
    (box.tmp / "main.c").write_text("#include <unistd.h>\nint main(void) { return pause(); }")
    box.ok("cc", "-static", "main.c", "-o", "waits")
    waiting = box.start("./waits", env=PRELOAD)
    box.peer().make("ucx_shm_posix_spilled")
    (line,) = (line for line in said(doctor(box), "warning").splitlines() if f"pid {waiting.pid} (" in line)
    assert "(./waits, a static program)" in line and "no preload changes that" in line


def test_run_says_that_a_go_program_bypasses_the_library_and_still_runs_it(box, rclone):
    (box.tmp / "data").write_text("precious")
    done = box.ok(COMMAND, "run", "--", *rclone, "cat", "data")
    assert done.stdout == "precious" and "rclone is a Go program, and makes its own system calls" in done.stderr


@pytest.mark.parametrize("handle, is_covered", [(None, True), ("librt.so.1", False)])
def test_the_manuals_check_shows_a_call_that_doctor_cannot_see(box, handle, is_covered):
    make = f"import ctypes, os, _posixshmem; ctypes.CDLL({handle!r}).shm_open(b'/made', os.O_CREAT | os.O_RDWR, 0o600)"
    done = box.ok(sys.executable, "-c", make, env=SPILL_ALL_AND_SAY_SO)
    assert os.path.lexists(SHM / "made") and ("/dev/shm/made spilled" in done.stderr) == is_covered
    assert "calls that a program looks up in libc itself" in said(doctor(box, env=PRELOAD), "ok")


def test_the_manuals_check_shows_a_go_program(box, rclone):
    (box.tmp / "data").write_text("precious")
    assert " spilled " in box.ok("cp", "data", SHM / "by-cp", env=SPILL_ALL_AND_SAY_SO).stderr
    assert " spilled " not in box.ok(*rclone, "copyto", "data", SHM / "by-go", env=SPILL_ALL_AND_SAY_SO).stderr
    assert (SHM / "by-go").read_text() == "precious"
