"""The wheel's Python module under torchrun, and in a real Jupyter kernel."""

import json
import re
import subprocess

import pytest
from harness import PROGRAMS, ROOT, supplies

ACTIVATE = "import shmspill\nshmspill.activate()"
LOADER = """
import torch
rows = torch.arange(24 << 20).reshape(2, -1)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows), num_workers=1, timeout=60)
print("equal", torch.equal(torch.cat([batch for (batch,) in loader]), rows))
"""
NO_ROOM = "No space left|Bus error|shared memory"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A Python with PyTorch and Jupyter, and the variable that lets it import the wheel's module."""
    python, folder = supplies.fetch("jupyter") / "bin/python", tmp_path_factory.mktemp("wheel")
    wheel = "--no-index", "--find-links", supplies.packages(), "shmspill"
    subprocess.run([python, "-m", "pip", "install", "--target", folder, *wheel], check=True)
    return python, {"PYTHONPATH": folder}


def test_each_rank_under_torchrun_restarts_itself(box, job):
    python, env = job
    ranks = "import torch.distributed as d\nd.init_process_group('gloo')\nd.barrier()\nd.destroy_process_group()"
    (box.tmp / "bare.py").write_text(f"{ranks}\n{LOADER}")
    (box.tmp / "train.py").write_text(f"import torch\n{ACTIVATE}\n{ranks}\n{LOADER}")
    torchrun = python, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
    env = {**env, "GLOO_SOCKET_IFNAME": "lo"}
    assert re.search(NO_ROOM, box.fails(*torchrun, "bare.py", env=env))
    box.shm("64m")
    assert box.ok(*torchrun, "-m", "train", env=env).stdout.count("True") == 2


def cells(box, job, *sources, pace="one-by-one", kernel="python3"):
    python, env = job
    env = {**env, "PATH": f"{python.parent}:/usr/bin:/bin"}
    return json.loads(box.ok(python, PROGRAMS / "notebook.py", kernel, pace, *sources, env=env, timeout=400).stdout)


def test_a_kernel_whose_loader_has_failed_restarts_and_the_next_cell_works(box, job):
    failed, activated, lost, loaded, again = cells(
        box, job, LOADER, ACTIVATE, "print('rows' in dir())", LOADER, ACTIVATE
    )
    assert failed[0] == "error" and re.search(NO_ROOM, failed[1])
    assert activated[0] == "ok" and re.search("the kernel restarts.*variables are lost", activated[1])
    assert [lost, loaded, again] == [["ok", "False\n"], ["ok", "equal True\n"], ["ok", ""]]


def test_run_all_goes_on_through_the_restart(box, job):
    first = "import os, shmspill\nshmspill.activate(names='**')\nprint(os.environ['SHMSPILL_NAMES'])"
    queued = [f"print({number}, shmspill.is_active())" for number in range(5)]
    native_output = "_ = os.system('echo from a child')\nimport time; time.sleep(1)"
    activated, *rest = cells(box, job, first, *queued, native_output, pace="all-at-once")
    assert activated[0] == "ok" and activated[1].endswith("This cell then goes on.\n**\n")
    assert rest == [*(["ok", f"{number} True\n"] for number in range(5)), ["ok", "from a child\n"]]


def test_queued_cells_survive_a_cell_that_is_slow_to_end(box, job):
    slow = f"import time\nget_ipython().events.register('post_execute', lambda: time.sleep(1))\n{ACTIVATE}"
    _, *rest = cells(box, job, slow, *(f"print({number})" for number in range(4)), pace="all-at-once")
    assert rest == [["ok", f"{number}\n"] for number in range(4)]


def test_a_cell_that_saves_its_results_first_is_not_run_again(box, job):
    saving = f"file = open('saved', 'w')\nfile.write(results)\n{ACTIVATE}\nprint('never')"
    _, activated, after = cells(
        box, job, "results = 'precious'", saving, "import shmspill; print(shmspill.is_active())"
    )
    assert activated[0] == "ok" and activated[1].endswith("The rest of this cell is skipped.\n")
    assert after == ["ok", "True\n"] and (box.tmp / "saved").read_text() == "precious"


def test_a_kernel_with_a_running_child_is_left_as_it_is(box, job):
    start = "import subprocess; child = subprocess.Popen(['sleep', '600'])"
    _, refused, after = cells(box, job, start, ACTIVATE, "print(child.poll())")
    assert refused[0] == "error" and re.search("RestartError.*a child process.*Restart the kernel", refused[1])
    assert after == ["ok", "None\n"]


def test_the_manuals_kernel_spec_starts_active(box, job):
    python, env = job
    recipe = re.search(r"```sh\n(python -m ipykernel install.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    box.ok("sh", "-ec", recipe, env={**env, "PATH": f"{python.parent}:/usr/bin:/bin"})
    assert cells(box, job, ACTIVATE, LOADER, kernel="shmspill") == [["ok", ""], ["ok", "equal True\n"]]
