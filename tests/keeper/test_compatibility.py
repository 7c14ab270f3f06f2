"""This build and the released one on one /dev/shm, as during an upgrade. Each test runs with either one first."""

import errno
import json
import os
from pathlib import Path

import pytest
from harness import MIB, released
from harness.box import SHM, backing_of, eventually

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("released")]

SIZE = 3 * MIB + 5
each_backing = pytest.mark.parametrize("backing", ["memfd", "tmpfs"])


@pytest.fixture(params=["released first", "current first"])
def builds(request):
    pair = released.build(), released.CURRENT
    return pair if request.param == "released first" else pair[::-1]


def settings(box, builds, backing):
    shared = box.backing(backing)
    return [{**shared, "LD_PRELOAD": build.library} for build in builds]


def store(peer, backing, name="psm_a"):
    """Makes a POSIX segment and one of NCCL's. Each holds its own name. Returns their descriptors by name."""
    fd, path = peer.mkstemp("/dev/shm/nccl-XXXXXX")
    made = {name: peer.make(name, mode=0o640), os.path.basename(path): fd}
    for name, fd in made.items():
        peer.posix_fallocate(fd, 0, SIZE)
        peer.pwrite(fd, name.encode(), 0)
        peer.pwrite(fd, b"end", SIZE - 3)
        assert backing_of(peer.where(fd)) == backing
    return made


def assert_one_keeper_of(box, build):
    (keeper,) = box.keepers()
    assert str(build.library) in Path(f"/proc/{keeper}/maps").read_text()


@each_backing
@pytest.mark.parametrize("place", ["peer", "peer_in_other_container"])
def test_each_opens_what_the_other_stored(box, builds, backing, place):
    first, second = settings(box, builds, backing)
    creator, other = box.peer(first), getattr(box, place)(second)
    for name, original in store(creator, backing).items():
        path = f"/dev/shm/{name}"
        for fd in other.shm_open(name), other.open(path, os.O_RDWR), other.shm_open(name, os.O_CREAT | os.O_RDWR):
            assert other.pread(fd, SIZE + 1, 0) == name.encode().ljust(SIZE - 3, b"\0") + b"end"
        assert other.errno_of("make", name) == errno.EEXIST
        assert (other.stat(path).st_size, other.stat(path).st_mode) == (SIZE, creator.fstat(original).st_mode)
        other.poke(other.map_in(fd), MIB, b"reply")
        assert creator.pread(original, 5, MIB) == b"reply"
    assert creator.stderr() == other.stderr() == ""


@each_backing
def test_a_segment_outlives_its_creator_and_the_other_builds_sweeps(box, builds, backing):
    first, second = settings(box, builds, backing)
    creator = box.peer(first)
    store(creator, backing)
    creator.exit()
    other = box.peer(second)
    store(other, backing, "psm_b")
    box.ok(builds[1].command, "clean", env={**second, "LD_PRELOAD": ""})
    assert other.contents("psm_a") == b"psm_a" and box.peer(first).contents("psm_b") == b"psm_b"


def test_a_running_keeper_takes_the_other_builds_new_segments(box, builds):
    """The newcomer is in the keeper's pid namespace, since each namespace gets a keeper of its own."""
    first, second = settings(box, builds, "memfd")
    box.peer(first).make("psm_first")
    newcomer = box.peer(second)
    names = list(store(newcomer, "memfd"))
    assert_one_keeper_of(box, builds[0])
    assert len(box.held()) == 3 and newcomer.stderr() == ""
    for env in first, second:
        for reader in box.peer(env), box.peer_in_other_container(env):
            assert [reader.contents(name).decode() for name in names] == names


def test_a_running_keeper_frees_nccls_segments_when_the_other_builds_rank_dies(box, builds):
    first, second = settings(box, builds, "memfd")
    box.peer(first).make("psm_first")
    rank = box.peer(second)
    store(rank, "memfd")
    assert_one_keeper_of(box, builds[0])
    rank.process.kill()
    assert eventually(lambda: len(box.held()) == 2 and not any(SHM.glob("nccl-*")))
    assert box.peer(second).contents("psm_a") == b"psm_a"


@each_backing
def test_each_removes_what_the_other_stored(box, builds, backing):
    creator, other = (box.peer(env) for env in settings(box, builds, backing))
    posix, nccl = made = store(creator, backing)
    other.shm_unlink(posix)
    other.unlink(f"/dev/shm/{nccl}")
    for name, fd in made.items():
        assert creator.errno_of("shm_open", name) == errno.ENOENT
        assert creator.pread(fd, 3, SIZE - 3) == b"end"
    box.assert_nothing_remains()


@each_backing
def test_each_status_lists_the_segments_of_both(box, builds, backing):
    peers = [box.peer(env) for env in settings(box, builds, backing)]
    names = [*store(peers[0], backing, "psm_a"), *store(peers[1], backing, "psm_b")]
    expected = sorted((f"/dev/shm/{name}", backing, SIZE, "live") for name in names)
    for build in builds:
        status = json.loads(box.ok(build.command, "status", "--json").stdout)
        listed = [(each["name"], each["backing"], each["size"], each["state"]) for each in status["segments"]]
        assert sorted(listed) == expected
        if backing == "memfd":
            assert [(each["pid"], each["segments"]) for each in status["keepers"]] == [(*box.keepers(), 4)]
