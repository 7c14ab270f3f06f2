"""shmspill doctor, on containers."""

import errno
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import COMMAND, LIBRARY, MIB, sandbox
from harness.box import PRELOAD, SHM
from harness.doctor import checks, doctor, said
from harness.system import refusing, with_own_tmpfs


def test_a_stock_container_fits_on_a_screen(box):
    text = box.ok(COMMAND, "doctor", env=PRELOAD).stdout
    assert len(text.splitlines()) <= 12 and "\x1b" not in text
    for part in (
        "/dev/shm: 64 MiB, 0 B used",
        "MIN_FREE=auto",
        "memfd: two processes",
        "huge pages",
        "Spilling works",
    ):
        assert part in text
    box.assert_nothing_remains()


def test_colour_on_a_terminal(box):
    screen, terminal = os.openpty()
    assert box.start(COMMAND, "doctor", stdout=terminal, env={"TERM": "xterm"}).wait() == 0
    assert b"\x1b[32m" in os.read(screen, 9999)


def test_each_backing_is_tried(box):
    small = box.folder(size="1m")
    report = doctor(box, env={"SHMSPILL_DIR": f"{box.folder()}:{box.folder('hugetlbfs')}:/nowhere:{small}"})
    assert report["works"] and all(
        f"{kind}: two processes" in said(report, "ok") for kind in ("(tmpfs)", "(hugetlbfs)", "memfd")
    )
    assert "/nowhere is missing" in said(report, "warning") and f"{small} is full" in said(report, "warning")


def test_it_fails_only_when_no_backing_works(box):
    no_memfd = refusing("memfd_create", errno.EPERM)
    report = doctor(box, before=no_memfd, status=1)
    assert not report["works"] and "operation not permitted" in said(report, "error")
    assert doctor(box, before=no_memfd, env={"SHMSPILL_DIR": box.folder()})["works"]
    box.shm("64m", sandbox.READ_ONLY)
    assert "mount a writable tmpfs" in said(doctor(box, status=1), "error")


MAKE_A_LOCK = sys.executable, "-c", "import multiprocessing; multiprocessing.Lock()"
ALL_NAMES = {**PRELOAD, "SHMSPILL_NAMES": "**"}


def test_a_dev_shm_that_the_user_may_not_write_is_named_with_a_remedy(box):
    command = shutil.copy(COMMAND, box.folder())
    SHM.chmod(0o755)
    done = box.run(command, "doctor", user=1234)
    assert done.returncode == 1 and "this user may not write to /dev/shm." in done.stdout
    assert "user 1234 may not write to /dev/shm, which belongs to user 0 and has the mode 755" in done.stdout
    assert "chmod 1777 /dev/shm" in done.stdout
    box.ok("chmod", "1777", SHM)
    assert "two processes shared" in box.ok(command, "doctor", user=1234).stdout


def test_a_hidden_proc_is_named_and_its_remedy_works(box):
    hidden = {"before": with_own_tmpfs("/proc"), "privileged": True}
    report = doctor(box, status=1, **hidden)
    assert "/proc is hidden" in report["summary"] and "needs /proc, which is not mounted" in said(report, "error")
    assert "SHMSPILL_DIR" in said(report, "error")
    assert "(tmpfs): two processes shared" in said(doctor(box, env={"SHMSPILL_DIR": box.folder()}, **hidden), "ok")


@pytest.mark.parametrize("env", [{}, ALL_NAMES], ids=["plain", "preloaded and told of room"])
def test_a_full_dev_shm_is_a_warning_that_names_what_fills_it(box, env):
    (SHM / "cache/part").mkdir(parents=True)
    for name in "ab":
        (SHM / "cache/part" / name).write_bytes(bytes(15 * MIB))
    holder = box.peer({})
    holder.posix_fallocate(holder.make("gone"), 0, 20 * MIB)
    holder.shm_unlink("gone")
    box.ok(*MAKE_A_LOCK, env=env)
    assert "shm-full" not in checks(doctor(box, env=env))

    box.fill()
    assert "No space left" in box.fails(*MAKE_A_LOCK, env=env)
    report = doctor(box, env=env)
    removed = f"removed files that pid {holder.process.pid}, {sys.executable}, still holds"
    assert f"cache (30 MiB), {removed} (20 MiB), filler (14 MiB)" in said(report, "warning")
    assert "shm-full" in checks(report) and "no semaphore can be made" in report["summary"]


def test_a_dev_shm_without_free_inodes_is_full_too(box):
    sandbox.mount("shm", SHM, "tmpfs", options="size=64m,nr_inodes=12")
    (SHM / "many").mkdir()
    for number in range(10):
        (SHM / "many" / str(number)).touch()
    assert "No space left" in box.fails(*MAKE_A_LOCK)
    assert (
        "as many files as it can hold" in (warned := said(doctor(box, status=1), "warning")) and "many (11)" in warned
    )


@pytest.mark.parametrize(
    "env, claim",
    [
        (PRELOAD, "shared memory that does not fit; an ordinary file, even a mapped one, spills only if it is listed"),
        ({**PRELOAD, "SHMSPILL_NAMES": "mine*"}, "listed names"),
        (ALL_NAMES, "every file in /dev/shm but semaphores."),
        ({**PRELOAD, "SHMSPILL_NAMES": "**,!mine*"}, "excluded names"),
        ({}, "once the library is preloaded"),
        ({**ALL_NAMES, "SHMSPILL_MODE": "off"}, "turned off"),
    ],
)
def test_the_summary_claims_only_what_the_settings_give(box, env, claim):
    assert claim in doctor(box, env=env)["summary"]


def test_a_library_that_did_not_load_is_a_warning(box):
    report = doctor(box, env={"LD_PRELOAD": "/nowhere/libshmspill.so"})
    assert report["works"] and "/nowhere/libshmspill.so, which cannot be loaded" in said(report, "warning")


def test_it_knows_the_library_under_any_name_and_from_the_systems_list(box):
    def is_known(**env):
        return "once the library is preloaded" not in doctor(box, env=env)["summary"]

    copy = shutil.copy(LIBRARY, box.tmp / "fix.so")
    assert is_known(LD_PRELOAD=copy) and not is_known(LD_PRELOAD="libm.so.6")
    sandbox.mount("etc", "/etc", "tmpfs")
    Path("/etc/ld.so.preload").write_text(f"# {copy}\n")
    assert not is_known()
    Path("/etc/ld.so.preload").write_text(f"{copy}\n")
    assert is_known()


def test_wrong_and_misspelt_settings(box):
    env = {
        "SHMSPILL_MINFREE": 1,
        "SHM_SPILL_DIR": 1,
        "shmspill_log": 1,
        "SHMSPILL_MODE": "some\x1btimes",
        "SHELL": "sh",
    }
    warned = said(doctor(box, env=env), "warning").splitlines()
    assert 'SHMSPILL_MODE="some\\u{1b}times" is not valid' in warned.pop(1)
    assert sorted(line.split()[-1] for line in warned) == ["SHMSPILL_DIR?", "SHMSPILL_LOG?", "SHMSPILL_MIN_FREE?"]
