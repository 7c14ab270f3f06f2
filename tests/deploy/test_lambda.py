"""Real containers with no /dev/shm: `--ipc=none`, and one shaped like AWS Lambda."""

import json

import pytest
from harness import LIBRARY, PROGRAMS, stand_in, supplies
from harness.stand_in import MULTIPROCESSING

pytestmark = pytest.mark.outside

PYTHON = "/var/lang/bin/python"
# Where Lambda unpacks the layer.
LAYER = "-v", f"{LIBRARY}:/opt/lib/libshmspill.so:ro", "-e", "LD_PRELOAD=/opt/lib/libshmspill.so"


def without_and_with_the_layer(containers, options, *command):
    """What a Python program printed last, as JSON."""
    mounts = "-v", f"{supplies.fetch('torch')}:/var/lang:ro", "-v", f"{PROGRAMS}:/var/task:ro"
    for layer in (), LAYER:
        done = containers.run(("--ipc=none", *mounts, "-w", "/var/task", *options, *layer), PYTHON, *command)
        assert done.returncode == 0 and "shmspill: " not in done.stdout, done.stdout
        yield json.loads(done.stdout.splitlines()[-1])


def test_docker_with_no_ipc(containers):
    runs = without_and_with_the_layer(containers, (), "parallel.py", "forkserver", *MULTIPROCESSING)
    stand_in.assert_tasks_need_the_library(*runs, "missing")


def like_lambda(folder, is_refusing):
    (folder / "sys").mkdir()
    options = [
        *("--read-only", "--user", "993:990", "--cap-drop", "ALL", "--security-opt", "no-new-privileges"),
        *("--mount", "type=volume,dst=/tmp", "-v", f"{folder / 'sys'}:/sys:ro", "--ulimit", "nofile=1024:1024"),
        *("-v", f"{supplies.fetch('awslambdaric')}:/var/runtime:ro", "-e", "PYTHONPATH=/var/runtime"),
    ]
    if is_refusing:
        refused = {"names": ["memfd_create", "fallocate", "prctl", "ptrace"], "action": "SCMP_ACT_ERRNO"}
        (folder / "seccomp.json").write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [refused]}))
        options += "--security-opt", f"seccomp={folder / 'seccomp.json'}"
    return options


@pytest.mark.parametrize("is_refusing", [False, True], ids=["memfd and fallocate allowed", "both refused"])
def test_the_runtime_client_of_aws_runs_a_handler(containers, tmp_path, is_refusing):
    events = ["shape"], ["tasks", *MULTIPROCESSING, "joblib"], ["warm_pool", [-1, -2]], ["warm_pool", [-3, -4]]
    options = like_lambda(tmp_path, is_refusing)
    bare, layered = without_and_with_the_layer(containers, options, "lambda_api.py", *map(json.dumps, events))
    assert bare[0]["response"] == {
        "has /dev/shm": False,
        "/sys": [],
        "root is read-only": True,
        "/tmp is a tmpfs": False,
        "user": 993,
        "descriptors": 1024,
        "memfd": not is_refusing,
        "fallocate": not is_refusing,
    }
    assert layered[0] == bare[0]
    stand_in.assert_tasks_need_the_library(bare[1]["response"], layered[1]["response"], "missing")
    assert [answer["error"]["errorType"] for answer in bare[2:]] == ["FileNotFoundError"] * 2
    assert layered[2:] == [{"response": [1, 2]}, {"response": [3, 4]}]
