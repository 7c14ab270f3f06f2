"""What the tests, the GPU suite, the demo and the benchmarks share."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = ROOT / "target/release/libshmspill.so"
COMMAND = ROOT / "target/release/shmspill"
PROGRAMS = ROOT / "tests/support/programs"
MIB = 1 << 20
NEWEST_NCCL = "2.32.7"


class Missing(Exception):
    """This machine lacks something that a test needs."""


class NoGpu(Missing):
    """The one thing that CI may lack."""
