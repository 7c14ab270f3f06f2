"""What fits in 64 MB stays in /dev/shm. The larger programs' own tests show the same of them."""

import errno
import fcntl
import sys
from os import O_CREAT, O_RDWR

import pytest
from harness import MIB, PROGRAMS, nccl, selection, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.left_alone import assert_left_alone, hidden_entries
from harness.moves import TOO_LARGE, place
from harness.rescue import bare_then_preloaded, printed_settings
from harness.system import refusing

SHARED_MEMORY = """
import multiprocessing, sys
from multiprocessing.shared_memory import SharedMemory
segment = SharedMemory(create=True, size=int(sys.argv[1]) << 20)
def fill():
    attached = SharedMemory(segment.name)
    attached.buf[:] = b"x" * segment.size
(child := multiprocessing.get_context("fork").Process(target=fill)).start()
child.join()
assert child.exitcode == 0, f"the child ended with {child.exitcode}"
assert bytes(segment.buf) == b"x" * segment.size
segment.unlink()
"""
VALUE = """
import multiprocessing
value = multiprocessing.Value("i", 1)
(child := multiprocessing.get_context("fork").Process(target=setattr, args=(value, "value", 2))).start()
child.join()
print(value.value, *(line.split()[5] for line in open("/proc/self/maps") if "pym-" in line))
"""


def test_the_watch_sees_a_keeper_that_has_come_and_gone(box):
    with hidden_entries() as found:
        box.ok(supplies.build("one_segment.c"), env=PRELOAD)
        box.assert_nothing_remains()
    assert found


def test_nccl(box, release):
    assert nccl.places(assert_left_alone(box, *release.command(3, 2), shm="64m")) == {"native": 6}
    nccl.assert_split(bare_then_preloaded(box, *release.command(4, 2)), total=8)


def test_python_shared_memory(box):
    assert_left_alone(box, sys.executable, "-c", SHARED_MEMORY, 59, shm="64m")
    bare_then_preloaded(box, sys.executable, "-c", SHARED_MEMORY, 65)


@pytest.mark.parametrize("shm", ["64m", "8g"])
def test_a_multiprocessing_value(box, shm):
    assert assert_left_alone(box, sys.executable, "-c", VALUE, shm=shm).startswith("2 /dev/shm/pym-")


def test_a_multiprocessing_array(box):
    command = sys.executable, PROGRAMS / "python_sharing.py", "arrays", 40
    assert assert_left_alone(box, *command, shm="64m").startswith("/memfd:")


def test_a_segment_outlives_the_container_that_made_it(box):
    creator = box.peer_in_other_container()
    creator.make("psm_0a1b2c3d", b"kept", 4 * MIB)
    creator.exit()
    assert box.peer({}).contents("psm_0a1b2c3d") == b"kept"


@pytest.mark.parametrize("name", ["frames", "psm_0a1b2c3d"])
@pytest.mark.parametrize("call", ["ftruncate", "posix_fallocate", "mmap"])
def test_a_visitor_takes_no_segment_with_it(box, name, call):
    """Nobody else has it open, so only the rule keeps it from the visitor's keeper."""
    owner, visitor = box.peer(), box.peer_in_other_container()
    owner.close(owner.make(name, b"kept"))
    fd = visitor.shm_open(name, O_CREAT | O_RDWR)
    if call == "ftruncate":
        visitor.ftruncate(fd, TOO_LARGE)
    elif call == "mmap":
        visitor.pwrite(fd, b".", TOO_LARGE - 1)
        visitor.map_in(fd)
    else:
        assert visitor.errno_of(call, fd, 0, TOO_LARGE) == errno.ENOSPC
    (line,) = warnings(visitor.stderr())
    assert "it was not empty when this process opened it" in line
    visitor.exit()
    assert owner.contents(name) == b"kept" and box.leftovers() == [SHM / name]


def race_for_room(box, peers, name, size):
    """All size a segment at once, and then fill it. Returns where each is."""
    box.shm("64m")
    held = [(peer, peer.make(name.format(rank))) for rank, peer in enumerate(peers)]
    for peer, fd in held:
        peer.ask("ftruncate", fd, size)
    for peer in peers:
        peer.answer()
    places = [place(peer, fd) for peer, fd in held]
    for peer, fd in held:
        peer.posix_fallocate(fd, 0, size)
    assert box.free() >= 4 * MIB, places
    for rank, (peer, fd) in enumerate(held):
        peer.close(fd)
        peer.shm_unlink(name.format(rank))
    return places


@pytest.mark.parametrize("has_leases", [True, False], ids=["Linux", "no leases"])
@pytest.mark.parametrize("name", ["nccl-shm-send-{}", "psm_{}"], ids=["allocated", "sparse"])
@pytest.mark.parametrize("ranks", [7, 8], ids=["all fit", "one would take the reserve"])
def test_ranks_that_race_for_the_last_room(box, ranks, name, has_leases):
    before = () if has_leases else refusing(f"fcntl:{fcntl.F_SETLEASE}", errno.EINVAL)
    peers = [box.peer(before=before) for _ in range(ranks)]
    for _ in range(selection.count(plain=5, full=30)):
        places = race_for_room(box, peers, name, 8 * MIB)
        assert (set(places) == {"native"}) == (ranks == 7), places
    assert {peer.stderr() for peer in peers} == {""}


@pytest.fixture
def python():
    return supplies.fetch("torch") / "bin/python"


def test_a_job_whose_segments_took_the_room_of_its_own_file(box, release, python):
    def run(env):
        box.shm("64m")
        return box.run(python, PROGRAMS / "crowded_job.py", SHM / "checkpoint", *release.command(), env=env)

    done = run(PRELOAD)
    assert done.returncode != 0 and "No space left on device" in done.stderr, done
    setting = printed_settings(done.stderr)
    assert setting == {"SHMSPILL_MIN_FREE": "1G"}
    done = run({**PRELOAD, **setting})
    assert done.returncode == 0 and warnings(done.stderr) == [], done
    assert not (SHM / "checkpoint").is_symlink() and (SHM / "checkpoint").read_bytes() == b"x" * 20_000_000
