"""The library from `cargo build --release` loads in images older than the machine that built it."""

import re
import subprocess

import pytest
from harness import LIBRARY, nccl, supplies
from harness.box import PRELOAD


@pytest.mark.outside
def test_it_needs_nothing_that_glibc_2_17_lacks():
    about = subprocess.check_output([supplies.tool("readelf", "binutils"), "-dVW", "--dyn-syms", LIBRARY], text=True)
    # Each further library would slow the start of every process.
    assert set(re.findall(r"\(NEEDED\).*\[(.*)\]", about)) == {"libc.so.6"}
    versions = set(re.findall(r"Name: (\S+)\s+Flags", about))
    too_new = {name for name in versions if not re.fullmatch(r"GLIBC_2\.(\d|1[0-7])(\.\d+)?", name)}
    culprits = [symbol for symbol, version in re.findall(r"UND (\w+)@(\S+)", about) if version in too_new]
    assert versions and not too_new, f"{culprits} need {too_new}: make the system call, or look them up with call_next!"


@pytest.fixture(params=["2.17", "2.28"])
def job_on_old_glibc(request):
    prefix = supplies.fetch(f"glibc-{request.param}")
    folder = prefix / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = folder / "ld-linux-x86-64.so.2", "--library-path", f"{folder}:{prefix}/lib"
    return *loader, supplies.build_portable("nccl_segments.c", "-no-pie"), nccl.release("2.21.5").library, 4, 4


def test_it_rescues_real_nccl_on_old_glibc(box, job_on_old_glibc):
    assert "failed to extend" in box.fails(*job_on_old_glibc)
    box.shm("64m")
    done = box.ok(*job_on_old_glibc, env=PRELOAD)
    nccl.assert_split(done.stdout)
    assert done.stderr == ""
    box.assert_nothing_remains()
