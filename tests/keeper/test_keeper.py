"""The keeper, and the promises, under faults."""

import errno
import os
import re
import shutil
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import MIB, sandbox, selection, supplies
from harness.box import ALWAYS, PRELOAD, SHM, backing_of, eventually, figure, open_files, warnings
from harness.pausing import WAIT_FOR_KEEPER, Pause
from harness.system import refusing, with_own_tmpfs

CREATE = os.O_CREAT | os.O_RDWR


def spills(peer, name):
    fd = peer.make(name, name.encode(), 4096)
    return backing_of(peer.where(fd)) == "memfd" and peer.contents(name) == name.encode()


def test_the_keeper_inherits_nothing_and_ignores_the_jobs_signals(box):
    peer = box.peer({**PRELOAD, "SECRET": "x"})
    peer.set_inheritable(peer.open("/etc/passwd", os.O_RDONLY), True)
    assert spills(peer, "ucx_shm_posix_a")
    (keeper,) = box.keepers()
    assert os.getsid(keeper) == keeper and b"SECRET" not in Path(f"/proc/{keeper}/environ").read_bytes()
    files = open_files(keeper)
    assert files and all(re.match("socket:|anon_inode:|/memfd:shmspill|/dev/shm/.shmspill", path) for path in files)
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE:
        os.kill(keeper, number)
    assert box.peer_in_other_container().contents("ucx_shm_posix_a") == b"ucx_shm_posix_a"


def test_a_keeper_with_segments_sleeps_and_stays(box):
    assert spills(box.peer(PRELOAD | ALWAYS), "nccl-shm-send-a")
    (keeper,) = box.keepers()

    def sleeps_for_longer_than_an_idle_keeper_stays():
        before = figure(f"/proc/{keeper}/status", "voluntary_ctxt_switches")
        time.sleep(4)
        return figure(f"/proc/{keeper}/status", "voluntary_ctxt_switches") == before

    # It wakes once soon after its start, to see whether the first process shares its /dev/shm.
    time.sleep(1.5)
    assert eventually(sleeps_for_longer_than_an_idle_keeper_stays) and box.keepers() == [keeper]


@pytest.mark.parametrize("fault", ["killed", "folder removed"])
@pytest.mark.parametrize("flags", [CREATE, CREATE | os.O_EXCL, os.O_RDWR])
def test_losing_the_keeper_loses_its_names_and_nothing_else(box, fault, flags):
    peer = box.peer()
    mapping = peer.map_in(peer.make("ucx_shm_posix_a", b"mapped", 4096))
    peer.make("ucx_shm_posix_b")
    (keeper,) = box.keepers()
    os.kill(keeper, signal.SIGKILL) if fault == "killed" else shutil.rmtree(box.keeper_folder(), ignore_errors=True)
    assert eventually(lambda: not box.keepers())

    assert peer.errno_of("shm_open", "ucx_shm_posix_a", flags) == (0 if flags & os.O_CREAT else errno.ENOENT)
    if fault == "killed" and flags == os.O_RDWR:
        assert re.search("ucx_shm_posix_a is gone: .*its keeper was killed", peer.stderr())
    assert spills(peer, "ucx_shm_posix_c") and peer.peek(mapping, 0, 6) == b"mapped"
    assert not (SHM / "ucx_shm_posix_b").is_symlink() and box.keeper_folder()


def test_processes_that_find_a_dead_name_together_share_one_new_segment(box):
    peers = [box.peer() for _ in range(8)]
    for _ in range(20):
        peers[0].shm_open("ucx_shm_posix_a", CREATE)
        for keeper in box.keepers():
            os.kill(keeper, signal.SIGKILL)
        assert eventually(lambda: not box.keepers())
        for peer in peers:
            peer.ask("shm_open", "ucx_shm_posix_a", CREATE)
        assert len({peer.fstat(peer.answer()).st_ino for peer in peers}) == 1


def test_a_stopped_keeper_is_worked_around(box):
    peer, outsider = box.peer(), box.peer_in_other_container()
    assert spills(peer, "ucx_shm_posix_a")
    (keeper,) = box.keepers()
    os.kill(keeper, signal.SIGSTOP)
    assert peer.contents("ucx_shm_posix_a") == b"ucx_shm_posix_a"
    assert spills(peer, "ucx_shm_posix_b") and spills(box.peer(), "ucx_shm_posix_c") and len(box.keepers()) == 2
    assert outsider.errno_of("contents", "ucx_shm_posix_a") == errno.ETIMEDOUT
    assert "its keeper does not answer" in outsider.stderr()

    os.kill(keeper, signal.SIGCONT)
    assert [outsider.contents(f"ucx_shm_posix_{name}") for name in "abc"] == [
        b"ucx_shm_posix_a",
        b"ucx_shm_posix_b",
        b"ucx_shm_posix_c",
    ]
    for name in "abc":
        peer.shm_unlink(f"ucx_shm_posix_{name}")
    box.assert_nothing_remains()


def pause_idle_exit(box, peer, system_call, on):
    """Takes the last name from a keeper, and holds it back at a call that it makes as it leaves."""
    (keeper,) = box.keepers()
    pause = Pause(box, keeper, system_call, on)
    peer.shm_unlink("ucx_shm_posix_a")
    pause.wait()
    return pause


def assert_a_new_keeper_has_it(box, peer, fd, old):
    assert backing_of(peer.where(fd)) == "memfd" and peer.stderr() == ""
    assert eventually(lambda: old not in box.keepers())
    assert spills(box.peer(), "ucx_shm_posix_c") and len(box.keepers()) == 1
    assert box.peer_in_other_container().contents("ucx_shm_posix_b") == b"new"


def test_a_request_queued_at_a_keeper_that_has_decided_to_leave_goes_to_a_new_one(box):
    peer = box.peer()
    assert spills(peer, "ucx_shm_posix_a")
    (keeper,) = box.keepers()

    def sockets():
        return [path for path in open_files(keeper) if path.startswith("socket:")]

    assert eventually(lambda: len(sockets()) == 1)
    with Pause(box, peer.getpid(), WAIT_FOR_KEEPER) as request:
        with pause_idle_exit(box, peer, "close", *sockets()):
            peer.ask("make", "ucx_shm_posix_b", b"new")
            request.wait()
            assert box.keepers() == [keeper]
        assert eventually(lambda: not box.keepers())
    assert_a_new_keeper_has_it(box, peer, peer.answer(), keeper)


def test_a_keeper_that_is_clearing_up_leaves_its_successors_things_alone(box):
    peer = box.peer()
    assert spills(peer, "ucx_shm_posix_a")
    (keeper,) = box.keepers()
    with pause_idle_exit(box, peer, "unlinkat", box.keeper_folder()):
        fd = peer.make("ucx_shm_posix_b", b"new")
        assert len(box.keepers()) == 2
    assert_a_new_keeper_has_it(box, peer, fd, keeper)


def test_a_request_queued_at_a_keeper_that_dies_goes_to_a_new_one(box):
    peer = box.peer()
    assert spills(peer, "ucx_shm_posix_a")
    (keeper,) = box.keepers()
    os.kill(keeper, signal.SIGSTOP)
    with Pause(box, peer.getpid(), WAIT_FOR_KEEPER) as request:
        peer.ask("make", "ucx_shm_posix_b", b"new")
        request.wait()
        assert box.keepers() == [keeper]
        os.kill(keeper, signal.SIGKILL)
        assert eventually(lambda: not box.keepers())
    assert_a_new_keeper_has_it(box, peer, peer.answer(), keeper)


def test_64_processes_at_once_start_one_keeper(box):
    peers = [box.peer() for _ in range(64)]
    assert len({peer.getpid() for peer in peers}) == 64
    for number, peer in enumerate(peers):
        peer.ask("make", f"ucx_shm_posix_{number}")
    assert {backing_of(peer.where(peer.answer())) for peer in peers} == {"memfd"}
    assert len(box.keepers()) == 1 and len(box.held()) == 64


def test_a_keeper_out_of_descriptors_gets_a_second_one(box):
    peer, names = box.peer(PRELOAD, ("prlimit", "--nofile=64:64")), [f"ucx_shm_posix_{number}" for number in range(100)]
    peer.make_many(names)
    assert len(box.held()) == 100 and len(box.keepers()) > 1
    outsider = box.peer_in_other_container()
    assert [outsider.contents(name).decode() for name in names] == names


FEW_WATCHES = "unshare", "-Ur", "sh", "-c", 'echo 3 >/proc/sys/user/max_inotify_watches && exec "$@"', "-"


@pytest.mark.parametrize("lack", ["watches", "inotify_init1", "pidfd_open", "getrandom"])
def test_segments_are_freed_where_the_kernel_withholds_something(box, lack):
    peer = box.peer(PRELOAD | ALWAYS, FEW_WATCHES if lack == "watches" else refusing(lack), privileged=True)
    peer.make_many([f"{family}{number}" for number in range(10) for family in ("ucx_shm_posix_", "nccl-shm-send-")])
    assert len(box.held()) == 20
    for number in range(10):
        peer.shm_unlink(f"ucx_shm_posix_{number}")
    assert eventually(lambda: len(box.held()) == 10)
    peer.exit()
    box.assert_nothing_remains()


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_ten_thousand_names(box, backing):
    names = [f"ucx_shm_posix_{number}" for number in range(10_000)]
    peer = box.peer(box.backing(backing), ("prlimit", "--nofile=1024:"))
    peer.make_many(names)
    assert box.free() == 64 * MIB and (SHM / names[-1]).is_symlink()
    assert box.peer().evaluate(f"all(contents(name) == name.encode() for name in {names})")
    peer.evaluate(f"[shm_unlink(name) for name in {names}]")
    box.assert_nothing_remains()


def test_a_lost_inotify_event_is_made_up_for(box):
    peer = box.peer()
    peer.make_many(["ucx_shm_posix_a", "ucx_shm_posix_b", "ucx_shm_posix_last"])
    (keeper,) = box.keepers()
    assert eventually(lambda: Path(f"/proc/{keeper}/stat").read_text().split()[2] == "S")
    os.kill(keeper, signal.SIGSTOP)
    for turn in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 9):
        os.utime(SHM / f"ucx_shm_posix_{'ab'[turn % 2]}", follow_symlinks=False)
    peer.shm_unlink("ucx_shm_posix_last")
    os.kill(keeper, signal.SIGCONT)
    assert eventually(lambda: len(box.held()) == 2)


def test_a_large_segment_is_freed_off_the_keepers_main_thread(box):
    peer = box.peer()
    fd = peer.make("ucx_shm_posix_a")
    peer.posix_fallocate(fd, 0, 256 * MIB)
    peer.close(fd)
    (keeper,) = box.keepers()
    peer.shm_unlink("ucx_shm_posix_a")
    assert eventually(lambda: not box.held()) and len(os.listdir(f"/proc/{keeper}/task")) == 2
    box.assert_nothing_remains()


def test_silent_and_garbled_connections_do_not_hold_the_keeper_up(box):
    peer = box.peer()
    assert spills(peer, "ucx_shm_posix_a")
    connections = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(600)]
    for number, connection in enumerate(connections):
        connection.connect(str(box.keeper_folder() / "socket"))
        if number % 3 == 0:
            connection.send(b"shms\x02" + bytes(number))
    assert spills(peer, "ucx_shm_posix_b") and len(box.keepers()) == 1
    assert box.peer_in_other_container().contents("ucx_shm_posix_a") == b"ucx_shm_posix_a"


def test_a_lock_on_shm_that_is_never_released_only_delays_the_first_spill(box):
    holder = box.peer({})
    holder.flock(holder.open("/dev/shm", os.O_RDONLY), 2)
    assert spills(box.peer(), "ucx_shm_posix_a")


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_opens_under_churn_never_get_other_bytes(box, backing):
    wanted = selection.count(plain=100_000, full=1_000_000)
    done = box.ok(supplies.build("stress.c"), "churn", wanted, env=box.backing(backing), timeout=600)
    opens, checked, made = map(int, done.stdout.split())
    assert opens >= wanted and checked > 0.3 * wanted and made > 0.01 * wanted and done.stderr == ""


@pytest.mark.parametrize("way", ["memfd", "tmpfs", "moved from shm", "moved from tmpfs"])
def test_creators_killed_at_random_moments_leak_nothing(box, way):
    env = box.backing("tmpfs" if way == "tmpfs" else "memfd")
    env |= {"SHMSPILL_MIN_FREE": "32m"} if way == "moved from shm" else ALWAYS
    env |= {"SHMSPILL_DIR": box.folder(size="32m")} if way == "moved from tmpfs" else {}
    rounds = selection.count(plain=300, full=1000)
    assert int(box.ok(supplies.build("stress.c"), "kill", rounds, env=env).stdout) > rounds / 20
    if way == "moved from shm":  # Those that stayed are left behind, as they would be without the library.
        for path in SHM.glob("nccl-*"):
            if not path.is_symlink():
                path.unlink()
    sweeper = box.peer(env)
    sweeper.make("ucx_shm_posix_next")
    sweeper.shm_unlink("ucx_shm_posix_next")
    box.assert_nothing_remains()


@pytest.mark.parametrize("lack", ["memfd_create", "clone", "/proc"])
def test_without_what_memfd_needs_segments_stay_native_or_use_a_folder(box, lack):
    before = with_own_tmpfs("/proc") if lack == "/proc" else refusing(lack, errno.EPERM)
    peer = box.peer(PRELOAD, before, privileged=True)
    peer.make_many(["ucx_shm_posix_a", "ucx_shm_posix_b"])
    assert not (SHM / "ucx_shm_posix_a").is_symlink() and peer.contents("ucx_shm_posix_a") == b"ucx_shm_posix_a"
    said = warnings(peer.stderr())
    assert peer.errno_of("make", "nccl-shm-send-c", b"", 100 * MIB) == errno.ENOSPC
    if lack == "/proc":  # That is said only when something does not fit.
        assert not said and "Mount it, or enlarge /dev/shm" in peer.stderr()
    else:
        (warning,) = said
        assert "stays in /dev/shm" in warning and "or enlarge /dev/shm" in warning

    peer = box.peer(box.backing("tmpfs"), before, privileged=True)
    peer.touch_all(peer.map_in(peer.make("nccl-shm-send-d", size=100 * MIB)))
    assert peer.contents("nccl-shm-send-d") == b"\1" and peer.stderr() == ""


@pytest.mark.parametrize("state, code", [("missing", errno.ENOENT), ("read-only", errno.EROFS)])
def test_without_a_writable_shm_a_paths_native_error_comes_with_its_remedy(box, state, code):
    if state == "missing":
        sandbox.mount("empty", "/dev", "tmpfs")
        Path("/dev/null").touch()
    else:
        box.shm("64m", sandbox.READ_ONLY)
    peer = box.peer()
    assert peer.errno_of("open", "/dev/shm/vllm_ec_a.mmap", CREATE) == code
    assert peer.errno_of("mkstemp", "/dev/shm/nccl-XXXXXX") == code
    (warning,) = warnings(peer.stderr())
    assert "mount a writable tmpfs" in warning and box.keepers() == []
