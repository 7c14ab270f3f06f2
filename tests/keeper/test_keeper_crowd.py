"""Very many names: what keepers take from the job, and what each creation has to look at."""

import os
import signal
import time
from pathlib import Path

import pytest
from harness import MIB, selection, supplies
from harness.box import ALWAYS, PRELOAD, SHM, backing_of, eventually, unless_gone

FEW_DESCRIPTORS = "prlimit", "--nofile=1024"


def with_inotify_limit(kind, limit):
    """It is set in a user namespace, for that alone."""
    return "unshare", "-Ur", "sh", "-c", f'echo {limit} >/proc/sys/user/max_inotify_{kind} && exec "$@"', "-"


def names(count):
    return [f"ucx_shm_posix_{number}" for number in range(count)]


def crowd_with_files(count):
    for number in range(count):
        (SHM / f"file-{number}").touch()


def test_the_job_keeps_most_of_its_inotify_watches(box):
    peer = box.peer(PRELOAD, with_inotify_limit("watches", 1000), privileged=True)
    peer.make_many(names(1200))
    inotify = peer.c("inotify_init")
    for number in range(900):
        (box.tmp / str(number)).touch()
        peer.c("inotify_add_watch", inotify, bytes(box.tmp / str(number)), 2)

    # These have long lost their watches.
    for name in names(3):
        peer.shm_unlink(name)
    assert eventually(lambda: len(box.held()) == 1197, 60)


def test_new_segments_and_large_ones_are_watched_however_many_others_there_are(box):
    peer = box.peer(PRELOAD, with_inotify_limit("watches", 160), privileged=True)
    peer.posix_fallocate(peer.make("ucx_shm_posix_large"), 0, 2 * MIB)
    peer.make_many([*names(100), "ucx_shm_posix_new"])
    (keeper,) = box.keepers()

    def is_watched(name):
        watches = ""
        for path in Path(f"/proc/{keeper}/fdinfo").iterdir():
            with unless_gone():
                watches += path.read_text()
        return any(f" ino:{(SHM / name).lstat().st_ino:x} " in line for line in watches.splitlines())

    time.sleep(0.2)
    assert (
        eventually(lambda: is_watched("ucx_shm_posix_new"))
        and is_watched("ucx_shm_posix_large")
        and not is_watched("ucx_shm_posix_0")
    )


def test_the_job_keeps_its_inotify_instances_however_many_keepers_there_are(box):
    peer = box.peer(PRELOAD, (*with_inotify_limit("instances", 4), "prlimit", "--nofile=64"), privileged=True)
    peer.make_many(names(300))
    assert len(box.keepers()) > 4 and eventually(lambda: peer.errno_of("c", "inotify_init") == 0, 5)


def test_names_far_beyond_a_hard_descriptor_limit_are_written_read_and_freed(box):
    count = selection.count(plain=10_000, full=100_000)
    peer, every = box.peer(PRELOAD, FEW_DESCRIPTORS), f"map('ucx_shm_posix_{{}}'.format, range({count}))"
    peer.evaluate(f"make_many({every})")
    assert len(box.held()) == count and len(box.keepers()) <= count / 900 + 1
    assert box.peer(PRELOAD, FEW_DESCRIPTORS).evaluate(f"all(contents(name) == name.encode() for name in {every})")
    peer.evaluate(f"any(map(shm_unlink, {every}))")
    box.assert_nothing_remains()


def test_resting_keepers_look_at_few_of_their_names(box):
    peer = box.peer(PRELOAD, with_inotify_limit("watches", 3), privileged=True)
    peer.make_many(names(5000))
    (keeper,), trace = box.keepers(), box.tmp / "trace"
    box.run("timeout", 2, supplies.tool("strace", "strace"), "-o", trace, "-p", keeper, privileged=True)
    assert 0 < trace.read_text().count("AT_SYMLINK_NOFOLLOW") < 1000


@pytest.mark.parametrize("keeper", ["older than the crowd", "newer than the crowd", "none yet"])
def test_a_new_process_reads_little_of_a_crowded_folder(box, keeper):
    if keeper == "older than the crowd":
        box.peer().make_many(names(5000))
    else:
        crowd_with_files(5000)
    if keeper == "newer than the crowd":
        box.peer().make("ucx_shm_posix_first")
        for number in range(5000):
            (SHM / f"later-{number}").touch()
    trace = box.tmp / "trace"
    peer = box.peer(PRELOAD, (supplies.tool("strace", "strace"), "-y", "-o", trace, "--trace=getdents64"))
    assert backing_of(peer.where(peer.make("ucx_shm_posix_last"))) == "memfd"
    peer.exit()
    assert trace.read_text().count("</dev/shm>") < 50 and len(box.keepers()) == 1


def test_a_ranks_exit_does_not_make_the_keeper_list_the_folder(box):
    box.peer().make("ucx_shm_posix_a")
    (keeper,), trace = box.keepers(), box.tmp / "trace"
    tracer = box.start(supplies.tool("strace", "strace"), "-o", trace, "-p", keeper, privileged=True)
    assert eventually(lambda: trace.exists() and "epoll" in trace.read_text())
    rank = box.peer(PRELOAD | ALWAYS)
    path = rank.mkstemp("/dev/shm/nccl-XXXXXX")[1]
    assert os.path.islink(path)
    rank.exit()
    assert eventually(lambda: not os.path.lexists(path))
    tracer.terminate()
    tracer.wait()
    assert path in trace.read_text() and "getdents" not in trace.read_text()


def test_a_killed_keepers_names_are_swept_from_a_crowded_folder(box):
    crowd_with_files(1000)
    box.peer().make_many(names(3))
    for number in range(1000):
        (SHM / f"later-{number}").touch()
    os.kill(*box.keepers(), signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    peer = box.peer()
    peer.make("ucx_shm_posix_next")
    peer.shm_unlink("ucx_shm_posix_next")
    assert eventually(lambda: len(os.listdir(SHM)) == 2000)
