"""What a released library has stored, as an upgrade finds it: links, spill files, and what its keeper holds."""

import errno
import json
import os
import signal

import pytest
from harness import COMMAND, MIB, released
from harness.box import SHM, backing_of, eventually

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("released")]

SIZE = 3 * MIB + 5
each_backing = pytest.mark.parametrize("backing", ["memfd", "tmpfs"])


@pytest.fixture(params=released.COMMITS)
def old_library(request):
    return released.library(request.param)


def backing_env(box, backing):
    """With the minimum, every release spills these segments, although they fit."""
    return {**box.backing(backing), "SHMSPILL_MIN_FREE": "1G"}


def store(peer, backing, name="psm_a"):
    """Makes a POSIX segment and one of NCCL's. Returns their descriptors by name."""
    fd, path = peer.mkstemp("/dev/shm/nccl-XXXXXX")
    made = {name: peer.make(name, mode=0o640), os.path.basename(path): fd}
    for name, fd in made.items():
        peer.posix_fallocate(fd, 0, SIZE)
        peer.pwrite(fd, name.encode(), 0)
        peer.pwrite(fd, b"end", SIZE - 3)
        assert backing_of(peer.where(fd)) == backing
    return made


def assert_whole(peer, fd, name):
    assert peer.pread(fd, SIZE + 1, 0) == name.encode().ljust(SIZE - 3, b"\0") + b"end"


@each_backing
@pytest.mark.parametrize("place", ["peer", "peer_in_other_container"])
def test_it_opens_whole_and_is_the_same_memory(box, old_library, backing, place):
    env = backing_env(box, backing)
    creator, other = box.peer({**env, "LD_PRELOAD": old_library}), getattr(box, place)(env)
    for name, original in store(creator, backing).items():
        path = f"/dev/shm/{name}"
        for fd in other.shm_open(name), other.open(path, os.O_RDWR), other.shm_open(name, os.O_CREAT | os.O_RDWR):
            assert_whole(other, fd, name)
        assert other.errno_of("make", name) == errno.EEXIST
        assert (other.lstat(path).st_size, other.lstat(path).st_mode) == (SIZE, creator.fstat(original).st_mode)
        other.poke(other.map_in(fd), MIB, b"reply")
        assert creator.pread(original, 5, MIB) == b"reply"
    assert creator.stderr() == other.stderr() == ""


@each_backing
def test_it_outlives_its_creator_new_segments_and_clean(box, old_library, backing):
    env = backing_env(box, backing)
    creator = box.peer({**env, "LD_PRELOAD": old_library})
    store(creator, backing)
    creator.exit()
    newcomer = box.peer(env)
    names = "psm_a", *store(newcomer, backing, "psm_b")
    box.ok(COMMAND, "clean", env={**env, "LD_PRELOAD": ""})
    for reader in box.peer(env), box.peer_in_other_container(env):
        for name in names:
            assert_whole(reader, reader.shm_open(name), name)
    assert newcomer.stderr() == ""


@each_backing
def test_it_can_be_renamed_and_removed(box, old_library, backing):
    env = backing_env(box, backing)
    creator, other = box.peer({**env, "LD_PRELOAD": old_library}), box.peer(env)
    posix, nccl = made = store(creator, backing)
    other.rename(f"/dev/shm/{posix}", "/dev/shm/renamed")
    assert_whole(other, other.shm_open("renamed"), posix)
    other.shm_unlink("renamed")
    other.unlink(f"/dev/shm/{nccl}")
    for name, fd in made.items():
        assert_whole(creator, fd, name)
    box.assert_nothing_remains()


@each_backing
def test_clean_removes_what_a_killed_job_left(box, old_library, backing):
    """A keeper's links die with it. A spill file is dead once its link is gone, and NCCL's once its creator is."""
    env = backing_env(box, backing)
    creator = box.peer({**env, "LD_PRELOAD": old_library})
    store(creator, backing)
    for keeper in box.keepers():
        os.kill(keeper, signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    creator.exit()
    if backing == "tmpfs":
        (SHM / "psm_a").unlink()
    assert len(box.leftovers()) >= 3
    box.ok(COMMAND, "clean", env={**env, "LD_PRELOAD": ""})
    assert box.leftovers() == []


@each_backing
def test_status_lists_it_beside_this_builds_segments(box, old_library, backing):
    env = backing_env(box, backing)
    peers = box.peer({**env, "LD_PRELOAD": old_library}), box.peer(env)
    names = [*store(peers[0], backing, "psm_a"), *store(peers[1], backing, "psm_b")]
    status = json.loads(box.ok(COMMAND, "status", "--json").stdout)
    listed = [(each["name"], each["backing"], each["size"], each["state"]) for each in status["segments"]]
    assert sorted(listed) == sorted((f"/dev/shm/{name}", backing, SIZE, "live") for name in names)
    assert sorted(each["pid"] for each in status["keepers"]) == sorted(box.keepers())
    assert sum(each["segments"] for each in status["keepers"]) == (4 if backing == "memfd" else 0)
