"""shmspill doctor, on containers."""

import errno
import os
import sys

import pytest
from harness import COMMAND, MIB, sandbox
from harness.box import PRELOAD, SHM
from harness.doctor import checks, doctor
from harness.system import refusing


def said(report, *levels):
    return "\n".join(f"{each['message']} -> {each['remedy']}" for each in report["findings"] if each["level"] in levels)


def test_a_stock_container_fits_on_a_screen(box):
    text = box.ok(COMMAND, "doctor", env=PRELOAD).stdout
    assert len(text.splitlines()) <= 12 and "\x1b" not in text
    for part in (
        "/dev/shm: 64 MiB, 0 B used; known programs' new segments spill",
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
        (PRELOAD, "other files need SHMSPILL_NAMES='**'"),
        ({**PRELOAD, "SHMSPILL_NAMES": "mine*"}, "listed names"),
        (ALL_NAMES, "every file in /dev/shm but semaphores."),
        ({**PRELOAD, "SHMSPILL_NAMES": "**,!mine*"}, "excluded names"),
        ({}, "once the library is preloaded"),
        ({**PRELOAD, "SHMSPILL_MIN_FREE": "1M"}, "only if /dev/shm runs low"),
        ({**ALL_NAMES, "SHMSPILL_MODE": "off"}, "turned off"),
    ],
)
def test_the_summary_claims_only_what_the_settings_give(box, env, claim):
    assert claim in doctor(box, env=env)["summary"]


def test_a_library_that_did_not_load_is_a_warning(box):
    report = doctor(box, env={"LD_PRELOAD": "/nowhere/libshmspill.so"})
    assert report["works"] and "/nowhere/libshmspill.so, which cannot be loaded" in said(report, "warning")


def test_wrong_and_misspelt_settings(box):
    env = {
        "SHMSPILL_MINFREE": 1,
        "SHM_SPILL_DIR": 1,
        "shmspill_log": 1,
        "SHMSPILL_MODE": "some\x1btimes",
        "SHELL": "sh",
    }
    warned = said(doctor(box, env=env), "warning").splitlines()
    assert len(warned) == 4 and 'SHMSPILL_MODE="some\\u{1b}times" is not valid' in warned[0]
    assert sorted(line.split()[-1] for line in warned[1:]) == ["SHMSPILL_DIR?", "SHMSPILL_LOG?", "SHMSPILL_MIN_FREE?"]


def test_nccl_settings_in_the_environment_and_in_its_file(box):
    (box.tmp / ".nccl.conf").write_text("# NCCL_SHM_DISABLE=1\r\nNCCL_P2P_DISABLE=1\r\nNCCL_IB_DISABLE=1\r\n")
    warned = said(doctor(box, env={"NCCL_IB_DISABLE": 0}), "warning")
    assert "NCCL_P2P_DISABLE=1" in warned and ".nccl.conf" in warned and len(warned.splitlines()) == 1
    warned = said(doctor(box, env={"NCCL_SHM_DISABLE": 1, "NCCL_CONF_FILE": "/dev/null"}), "warning")
    assert "NCCL_SHM_DISABLE=1" in warned and "the environment" in warned and len(warned.splitlines()) == 1


def test_nccl_settings_are_read_as_nccl_reads_them(box):
    env = {"NCCL_SHM_DISABLE": "0x1", "NCCL_P2P_DISABLE": 2, "NCCL_P2P_LEVEL": "LOC", "NCCL_NET": "Socket"}
    warned = [line.split(":")[0] for line in said(doctor(box, env=env), "warning").splitlines()]
    assert warned == ["NCCL_SHM_DISABLE=0x1", "NCCL_P2P_LEVEL=LOC", "NCCL_NET=Socket"]


@pytest.mark.parametrize(
    "value, matches", [("l", 1), ("eth0,lo", 1), ("=lo", 1), ("^docker", 1), ("eth0", 0), ("=l", 0)]
)
def test_an_interface_name_that_matches_nothing(box, value, matches):
    assert ("matches no interface" in said(doctor(box, env={"NCCL_SOCKET_IFNAME": value}), "warning")) != matches
