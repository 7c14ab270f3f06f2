"""A short run of each fuzz target. It needs no nightly Rust, as it does without a sanitizer."""

import os
import re
import subprocess

import pytest
from harness import ROOT, supplies

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("fuzz")]

COVERAGE = "level=4", "inline-8bit-counters", "pc-table", "trace-compares"
FLAGS = ["--cfg=fuzzing", "-Cdebug-assertions", "-Cpasses=sancov-module"]
FLAGS += [f"-Cllvm-args=-sanitizer-coverage-{option}" for option in COVERAGE]


@pytest.fixture(scope="module")
def fuzzers():
    supplies.tool("c++", "g++")
    # Naming the target keeps the flags from the build scripts, which are not linked with libFuzzer.
    target, folder = f"{os.uname().machine}-unknown-linux-gnu", ROOT / "target/fuzz"
    command = "cargo", "build", "--release", "--target", target, "--target-dir", folder
    subprocess.run(command, cwd=ROOT / "fuzz", env={**os.environ, "RUSTFLAGS": " ".join(FLAGS)}, check=True)
    return folder / target / "release"


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("fuzz/fuzz_targets/*.rs")))
def test_a_short_run_finds_no_fault(box, fuzzers, name):
    said = box.ok(fuzzers / name, "-runs=2000000", "-max_total_time=20").stderr
    first, *_, last = map(int, re.findall(r" cov: (\d+)", said))
    assert last > first, f"the fuzzer reached no new code\n{said}"
