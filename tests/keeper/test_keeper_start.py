"""Starting a keeper, or failing to, must not hang or break the program."""

import errno
import glob
import os
import resource
import signal
import time
from pathlib import Path

import pytest
from harness import LIBRARY, Missing, sandbox, supplies
from harness.box import PRELOAD, backing_of, eventually, warnings
from harness.system import refusing


def place(peer, name):
    return backing_of(peer.where(peer.make(name, name.encode())))


def is_in_setsid(folder):
    number = {"x86_64": "112 ", "aarch64": "157 "}[os.uname().machine]
    try:
        return (folder / "syscall").read_text().startswith(number)
    except OSError:
        return False


def test_a_stop_that_lands_as_the_keeper_leaves_the_process_group(box):
    """strace holds `setsid` back, so that the signal comes in time."""
    delay = supplies.tool("strace", "strace"), "-f", "-o", "/dev/null", "--inject=setsid:delay_enter=1000000"
    peer = box.peer(PRELOAD, delay)
    peer.setpgid(0, 0)
    group = peer.getpid()
    peer.ask("make", "ucx_shm_posix_a")
    assert eventually(lambda: any(map(is_in_setsid, Path("/proc").glob("[0-9]*"))))
    os.killpg(group, signal.SIGSTOP)
    time.sleep(1.5)
    os.killpg(group, signal.SIGCONT)
    assert eventually(box.held)
    assert backing_of(peer.where(peer.answer())) == "memfd"


FORK = "os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit({} is False), 0)[1])"


def test_a_launcher_can_still_fork_into_its_new_pid_namespace(box):
    launcher = box.peer(privileged=True)
    launcher.c("unshare", sandbox.NEW_PIDS)
    assert place(launcher, "ucx_shm_posix_a") == "native" and box.keepers() == []
    assert "has not forked yet" in launcher.stderr()
    assert (
        launcher.evaluate(
            FORK.format(
                "(contents('ucx_shm_posix_a') == b'ucx_shm_posix_a' and 'memfd' in where(make('ucx_shm_posix_b')))"
            )
        )
        == 0
    )


def test_such_a_launcher_uses_a_keeper_that_is_already_there(box):
    assert place(box.peer(), "ucx_shm_posix_a") == "memfd"
    launcher = box.peer(privileged=True)
    launcher.c("unshare", sandbox.NEW_PIDS)
    assert place(launcher, "ucx_shm_posix_b") == "memfd"
    assert launcher.evaluate(FORK.format("(contents('ucx_shm_posix_b') == b'ucx_shm_posix_b')")) == 0


def test_a_keeper_in_a_launchers_inner_namespace_gets_nobody_elses_names(box):
    launcher = box.peer(privileged=True)
    launcher.c("unshare", sandbox.NEW_PIDS)
    init = launcher.evaluate("os.fork() or libc.pause()")
    other = box.peer()
    assert place(launcher, "ucx_shm_posix_a") == place(other, "ucx_shm_posix_b") == "memfd"
    os.kill(init, signal.SIGKILL)
    launcher.waitpid(init, 0)
    assert other.contents("ucx_shm_posix_b") == b"ucx_shm_posix_b"


@pytest.mark.full
@pytest.mark.parametrize("interval", [0, 0.01], ids=["quiet", "under a timer's signals"])
def test_a_frozen_clock_does_not_make_the_wait_for_a_stopped_keeper_endless(box, interval):
    faketime = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    if not faketime:
        raise Missing("needs libfaketime (Debian package faketime)")
    peer = box.peer({"LD_PRELOAD": f"{LIBRARY}:{faketime[0]}", "FAKETIME": "2020-01-01 00:00:00"})
    assert place(peer, "ucx_shm_posix_a") == "memfd"
    assert len({peer.evaluate("__import__('time').monotonic()") for _ in range(2)}) == 1
    peer.evaluate("__import__('signal').signal(14, lambda *_: None)")
    peer.evaluate(f"__import__('signal').setitimer(0, {interval}, {interval})")
    os.kill(*box.keepers(), signal.SIGSTOP)
    peer.ask("make", "ucx_shm_posix_b")
    assert eventually(lambda: len(box.held()) == 2)


@pytest.mark.parametrize("limit, keepers", [(16, 5), (24, 2), (40, 1)])
def test_a_small_descriptor_limit_starts_few_keepers(box, limit, keepers):
    peer, names = (
        box.peer(PRELOAD, ("prlimit", f"--nofile={limit}")),
        [f"ucx_shm_posix_{number}" for number in range(20)],
    )
    peer.make_many(names)
    assert (len(box.held()), len(box.keepers())) == (20, keepers)
    outsider = box.peer_in_other_container()
    assert [outsider.contents(name).decode() for name in names] == names


def test_a_limit_under_which_a_keeper_could_hold_nothing_starts_none(box):
    peer = box.peer(PRELOAD, ("prlimit", "--nofile=10"))
    assert place(peer, "ucx_shm_posix_a") == "native"
    (warning,) = warnings(peer.stderr())
    assert "too many open files" in warning
    assert eventually(lambda: not box.keepers(), 1)


def test_a_program_that_was_out_of_descriptors_is_rescued_as_soon_as_it_has_some(box):
    peer = box.peer()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for number, (soft, expected) in enumerate([(4, "native"), (5, "native"), (64, "memfd")]):
        resource.prlimit(peer.getpid(), resource.RLIMIT_NOFILE, (soft, hard))
        fd = peer.make(f"ucx_shm_posix_{number}")
        assert backing_of(peer.where(fd)) == expected
        peer.close(fd)


def test_where_no_keeper_can_start_few_creations_try(box):
    trace = box.tmp / "trace"
    strace = supplies.tool("strace", "strace"), "-o", trace, "--trace=clone"
    peer = box.peer(PRELOAD, (*strace, *refusing("clone", errno.EPERM)))
    peer.make_many([f"ucx_shm_posix_{number}" for number in range(1000)])
    peer.exit()
    assert 1 <= trace.read_text().count("EPERM") < 250
