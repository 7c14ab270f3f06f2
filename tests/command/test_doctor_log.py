"""shmspill doctor --log, on real failures and on logs as people save them.

The kinds of message are tested beside the matcher, in src/cli/src/doctor/log.
"""

import gzip
import json
import subprocess
import sys

import pytest
from harness import COMMAND, MIB, nccl, sandbox
from harness.box import SHM
from harness.doctor import checks, diagnose
from harness.stand_in import private_tmp


@pytest.fixture(
    params=[("2.11.4", "out-of-room"), ("2.18.3", "bus-error"), ("2.21.5", "out-of-room"), (nccl.NEWEST, "out-of-room")]
)
def failing(request):
    return nccl.release(request.param[0]), request.param[1]


def test_the_logs_of_real_failures(box, failing):
    release, expected = failing
    assert checks(diagnose(box, box.fails(*release.command(), env=release.env))) == {expected}


def test_the_logs_of_real_semaphores(box):
    private_tmp(box)
    make_a_lock = sys.executable, "-c", "import multiprocessing; multiprocessing.Lock()"
    box.fill()
    report = diagnose(box, box.fails(*make_a_lock))
    assert checks(report) == {"out-of-room"} and "semaphores never spill" in report["findings"][0]["remedy"]
    box.shm("64m", sandbox.READ_ONLY)
    report = diagnose(box, box.fails(*make_a_lock))
    assert checks(report) == {"no-dev-shm"} and "shmspill run" in report["findings"][0]["remedy"]
    box.ok(COMMAND, "run", "--", *make_a_lock)


def test_the_log_of_a_real_peer_without_the_library(box):
    box.peer().make("frames", size=100 * MIB)
    attach = "from multiprocessing.shared_memory import SharedMemory; SharedMemory('frames')"
    (finding,) = diagnose(box, box.fails(sys.executable, "-c", attach))["findings"]
    assert finding["check"] == "other-error" and "preload the whole container" in finding["remedy"]


def test_a_copy_that_does_not_fit_is_told_which_setting_it_needs(box):
    box.ok("truncate", "--size=80M", "data")
    (finding,) = diagnose(box, box.fails("cp", "--sparse=never", "data", SHM))["findings"]
    assert finding["check"] == "out-of-room" and "SHMSPILL_NAMES='data'" in finding["remedy"]
    box.shm("64m")
    box.ok(COMMAND, "run", "--names=data", "cp", "--sparse=never", "data", SHM)


WARN = "node1:41:57 [0] misc/shmutils.cc:{} NCCL WARN "
CREATING = WARN.format(114) + "Error while creating shared memory segment /dev/shm/nccl-aB3xYz (size 9637888)"
ATTACHING = WARN.format(114) + "Error while attaching to shared memory segment /dev/shm/nccl-aB3xYz"
JOBLIB = '  File "/usr/lib/python3/joblib/_memmapping_reducer.py", line 497, in __call__'
NO_SPACE = "OSError: [Errno 28] No space left on device"
LOGS = [
    (CREATING, "out-of-room"),
    ("RuntimeError: unable to write to file </torch_18_33_0>: No space left on device (28)", "out-of-room"),
    (
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).",
        "bus-error",
    ),
    ("RuntimeError: Insufficient space in /dev/shm for shared-memory allocation: 240 MiB required", "out-of-room"),
    (
        "It appears as if there is not enough space for /dev/shm/osc_sm.a.1.0.3 (the shared-memory backing",
        "out-of-room",
    ),
    (
        'ERROR:  could not resize shared memory segment "/PostgreSQL.1" to 8388608 bytes: No space left on device',
        "out-of-room",
    ),
    ("mm_posix.c:206  UCX  ERROR Not enough memory to write total of 4292720 bytes.", "out-of-room"),
    ("Failed to increase the shared memory pool size for key 'triton_python_backend_shm_region_2'", "out-of-room"),
    (
        "Failed to allocate shared memory for multimodal feature transport ([Errno 28] No space left on device)",
        "out-of-room",
    ),
    ("RuntimeError: Worker data receiving interrupted", "maybe-out-of-room"),
    (f"{JOBLIB}\n  dump(a, filename)\n{NO_SPACE}", "maybe-out-of-room"),
    (JOBLIB + "\nepoch done" * 60 + f"\n{NO_SPACE}", None),
    ("traceback : Signal 7 (SIGBUS) received by PID 4711", "bus-error"),
    (
        WARN.format(180) + "unlink shared memory /dev/shm/nccl-aB3xYz failed, error: No such file or directory",
        "segment-removed",
    ),
    (ATTACHING + " (size 4096), error: No such file or directory (2)", "segment-removed"),
    (ATTACHING + " (size 4096)", "segment-removed"),
    (ATTACHING + " (size 0), error: No such file or directory (2)", "size-zero"),
    (WARN.format(103) + "Cuda failure 1 'invalid argument'\n" + CREATING, "maybe-out-of-room"),
    (
        "NCCL version 2.28.9+cuda12.9\nnode1:41:57 [0] os/linux.cc:9 NCCL WARN Cuda failure 'out of memory'\nother\n"
        + CREATING
        + ", error: No space left",
        "cuda-pinning",
    ),
    ("node1:99:99 [1] init.cc:9 NCCL WARN Cuda failure 'out of memory'\n" + CREATING, "out-of-room"),
    (ATTACHING[:-6] + " (size 192814336), error: No such file or directory (2)", "size-zero"),
    (CREATING + ", error: Too many open files (24)", "other-error"),
    (f"{NO_SPACE}: '/checkpoints/step-7'", None),
]
DECORATIONS = {
    "plain": lambda line: line.encode() + b"\n",
    "launcher": lambda line: f"2026-03-01T10:11:12.5Z [rank3]:[1,3]<stdout>: {line}\r\n".encode(),
    "colour": lambda line: "".join(f"\x1b[1;31m{word}\x1b[0m " for word in line.split(" ")).encode() + b"\n",
    "stray bytes": lambda line: b"\xff\x00 42%|\xe2\x96\r\xfe" + line.encode() + b"\n",
    "docker": lambda line: (
        json.dumps({"log": line + "\n", "stream": "stderr"}).replace("<", "\\u003c").encode() + b"\n"
    ),
    "web page": lambda line: line.replace(" ", "\xa0").encode() + b"\n",
    "UTF-16": lambda line: (line + "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("decoration", DECORATIONS)
def test_failures_are_told_from_their_look_alikes(box, decoration):
    for log, expected in LOGS:
        report = diagnose(box, b"".join(map(DECORATIONS[decoration], log.split("\n"))))
        assert checks(report) == {expected} - {None}, log
        assert not any("\x1b" in each["message"] for each in report["findings"])


def test_transports_are_counted_and_sockets_within_a_host_are_a_warning(box):
    def log(receiver):
        return (
            "a:1:2 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct\n"
            "a:1:2 [0] NCCL INFO Channel 01 : 0[3000] -> 1[4000] via direct shared memory\n"
            "a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 3[3] via P2P/CUMEM\n"
            "a:2:3 [1] NCCL INFO Channel 00/0 : 1[1] -> 2[2] [send] via NET/Socket/0\n"
            f"{receiver}:3:4 [2] NCCL INFO Channel 00/0 : 1[1] -> 2[2] [receive] via NET/Socket/0\n"
        )

    report = diagnose(box, log("b"))
    assert report["transports"] == {"SHM": 2, "P2P": 1, "NET/Socket": 2} and checks(report) == set()
    assert checks(diagnose(box, log("a"))) == {"sockets-on-one-host"}


def test_a_log_larger_than_memory_is_read_as_a_stream(box):
    limited = "prlimit", f"--as={128 * MIB}", COMMAND, "doctor", "--log", "-"
    process = box.start(*limited, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for _ in range(200):
        process.stdin.write(b"x" * MIB)
    assert b"most likely for want of room (line 2)" in process.communicate(f"\n{CREATING}".encode())[0]


def test_a_compressed_log_is_refused_rather_than_passed(box):
    (box.tmp / "job.log.gz").write_bytes(gzip.compress(CREATING.encode()))
    assert "it is compressed" in box.fails(COMMAND, "doctor", "--log", "job.log.gz")


def test_an_empty_log_is_not_taken_for_a_healthy_one(box):
    assert "The log is empty" in diagnose(box, "")["summary"]
