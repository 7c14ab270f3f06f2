"""CPython's own multiprocessing tests, where /dev/shm is missing or read-only."""

import re
import signal

import pytest
from harness import stand_in, supplies
from harness.box import PRELOAD, warnings

CLASSES = "Lock Semaphore Condition Event Barrier Queue Value Array Heap SharedCTypes SharedMemory Pool".split()
# These judge by the clock, or give another process a fixed time, so they can fail on a busy machine.
TIMED = """*timeout* test_get test_put test_fork test_no_import_lock_contention test_notify* test_wait_result
    test_map_chunksize test_release_task_refs test_terminate""".split()


@pytest.fixture
def python():
    return supplies.fetch("debian-python") / "usr/bin/python3.11"


def run(box, python, env):
    chosen = [f"--match=WithProcessesTest{name}" for name in CLASSES]
    (box.tmp / "timed").write_text("\n".join(TIMED))
    options = "--verbose", *chosen, f"--ignorefile={box.tmp / 'timed'}"
    env = {**env, "PYTHONDONTWRITEBYTECODE": ""}  # The packages come without bytecode.
    return box.ok(python, "-m", "test", "test_multiprocessing_fork", *options, env=env, timeout=600)


def outcomes(done):
    return dict(re.findall(r"^test\w+ \((\S+)\) \.\.\. (ok|skipped)", done.stdout, re.MULTILINE))


def test_they_pass_as_they_do_natively(box, python):
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # One of them needs it, and a background job ignores it.
    stand_in.private_tmp(box)
    native = outcomes(run(box, python, {}))
    passed = {test.split(".")[2] for test, outcome in native.items() if outcome == "ok"}
    assert passed == {f"WithProcessesTest{name}" for name in CLASSES}
    for lack in "read-only", "missing":
        stand_in.spoil_shm(box, lack)
        assert "broken multiprocessing SemLock" in run(box, python, {}).stdout
        done = run(box, python, PRELOAD)
        assert outcomes(done) == native and warnings(done.stdout + done.stderr) == []
