"""The other subcommands, in a mock root where `shmspill enable` has run."""

import json

from harness import sandbox
from harness.box import SHM
from harness.doctor import checks, said
from harness.roots import COPY, FOLDER, Root

SHMSPILL = f"{FOLDER}/shmspill"


def test_path_needs_no_writable_folder(box):
    root = Root(box)
    (root.shipped / "libshmspill.so").unlink()
    root.ok(SHMSPILL, "enable")
    root.list.rename(root.etc / "off")
    sandbox.mount("", root.path, flags=sandbox.REMOUNT | sandbox.BIND | sandbox.READ_ONLY)
    assert "found no place" in root.run(SHMSPILL, "path").stderr

    sandbox.mount("", root.path, flags=sandbox.REMOUNT | sandbox.BIND)
    (root.etc / "off").rename(root.list)
    sandbox.mount("", root.path, flags=sandbox.REMOUNT | sandbox.BIND | sandbox.READ_ONLY)
    assert root.ok(SHMSPILL, "path").stdout == f"{COPY}\n"


def test_doctor_says_that_the_preload_is_on_and_never_advises_run(box):
    root = Root(box)
    (root.path / "job.log").write_text("unable to write to file </torch_1_2_3>: No space left on device (28)\n")
    mistakes = "env", "LD_PRELOAD=/nowhere/libshmspill.so", "SHMSPILL_ENTIRELY_UNKNOWN=1"
    box.peer().make("ucx_shm_posix_spilled")
    box.peer({}).getpid()
    box.fill(SHM)

    def reports():
        forms = [], ["--log", "/job.log"]
        return [root.run(*mistakes, SHMSPILL, "doctor", "--json", *form).stdout for form in forms]

    assert all("shmspill run" in report for report in reports())
    root.ok(SHMSPILL, "enable")
    container, log = reports()
    assert "shmspill run" not in container + log and "the preload is on" in log
    container = json.loads(container)
    assert checks(container) >= {"shm-full", "unknown-setting", "partly-preloaded"}
    assert f"preload: on, since /etc/ld.so.preload lists {COPY}" in said(container, "ok")
