"""Sparse sizes take no room at first. They count all the same, at a cost that stays small."""

import os
import re
from os import O_CREAT, O_EXCL, O_RDWR, O_TMPFILE

import pytest
from harness import LIBRARY, MIB, sandbox, supplies
from harness.box import PRELOAD, SHM
from harness.moves import place

RESERVE = 4 * MIB


def fill_all(peer, descriptors):
    for fd in descriptors:
        peer.touch_all(peer.map_in(fd))


def crowd(count=20_000):
    for number in range(count):
        os.mknod(SHM / f"sample{number}")


def named(peer, number):
    return peer.make(f"part{number}")


def nameless(peer, number):
    return peer.open("/dev/shm", O_TMPFILE | O_EXCL | O_RDWR, 0o600)


def in_subfolders(peer, number):
    (folder := SHM / f"job/rank{number}").mkdir(parents=True)
    return peer.open(folder / "part", O_CREAT | O_RDWR)


@pytest.mark.parametrize(
    "make, count, size",
    [(named, 8, 11 * MIB), (named, 300, MIB // 4), (nameless, 100, 3 * MIB // 4)],
)
def test_files_that_fit_alone_but_not_together(box, make, count, size):
    def run(env):
        peer, descriptors = box.peer(env), []
        for number in range(count):
            descriptors.append(make(peer, number))
            peer.ftruncate(descriptors[-1], size)
        fill_all(peer, descriptors)
        return [place(peer, fd) for fd in descriptors]

    with pytest.raises(ChildProcessError, match="ended with -7"):
        run({})
    box.shm("64m")
    assert run(PRELOAD).count("native") == (64 * MIB - RESERVE) // size


def test_the_holes_of_ordinary_files_in_subfolders_count_too(box):
    peer = box.peer()
    files = [in_subfolders(peer, number) for number in range(5)]
    for fd in files:
        peer.ftruncate(fd, 11 * MIB)
    segment = peer.make("frames", size=11 * MIB)
    fill_all(peer, [segment, *files])
    assert [place(peer, fd) for fd in (segment, *files)] == ["memfd"] + ["native"] * 5


def test_the_holes_of_a_file_that_is_mounted_from_elsewhere_do_not_count(box):
    with open(elsewhere := box.tmp / "sparse", "wb") as file:
        file.truncate(50 * MIB)
    (SHM / "mounted").touch()
    sandbox.mount(elsewhere, SHM / "mounted", flags=sandbox.BIND)
    peer = box.peer()
    segment = peer.make("frames", size=50 * MIB)
    fill_all(peer, [segment])
    assert place(peer, segment) == "native"


@pytest.mark.parametrize("shm, size, guests", [(64, 40, 3), pytest.param(1024, 600, 2, marks=pytest.mark.full)])
def test_guests_whose_memory_has_no_name(box, shm, size, guests):
    """As QEMU makes it: mkstemp, unlink, ftruncate and mmap. No guest can see the holes of another's."""

    def run(env):
        box.shm(f"{shm}m")
        peers = [box.peer(env) for _ in range(guests)]
        for peer in peers:
            fd, path = peer.mkstemp("/dev/shm/qemu_back_mem.pc.ram.XXXXXX")
            peer.unlink(path)
            peer.ftruncate(fd, size * MIB)
            peer.map_in(fd)
        try:
            for peer in peers:
                peer.touch_all(0)
            assert box.leftovers() == [] and {peer.stderr() for peer in peers} == {""}
        finally:
            for peer in peers:
                peer.process.kill()

    with pytest.raises(ChildProcessError, match="ended with -7"):
        run({})
    run(PRELOAD)


@pytest.mark.parametrize("at_once", [False, True], ids=["in turn", "at once"])
def test_the_promises_of_many_processes_add_up(box, at_once):
    peers = [box.peer() for _ in range(8)]
    held = [(peer, named(peer, number)) for number, peer in enumerate(peers)]
    for peer, fd in held:
        peer.ask("ftruncate", fd, 11 * MIB) if at_once else peer.ftruncate(fd, 11 * MIB)
    for peer, _ in held * at_once:
        peer.answer()
    for peer, fd in held:
        fill_all(peer, [fd])
    assert box.free() >= RESERVE


def test_promises_add_up_beside_many_files(box):
    crowd()
    peers = [box.peer() for _ in range(2)]
    held = [(peers[number % 2], peers[number % 2].make(f"part{number}", size=11 * MIB)) for number in range(8)]
    assert [place(peer, fd) for peer, fd in held] == ["native"] * 5 + ["memfd"] * 3


@pytest.mark.parametrize("remover", ["its creator", "another process"])
def test_a_promise_ends_with_its_file(box, remover):
    peer = box.peer()
    for _ in range(5):
        fd = peer.make("part", size=40 * MIB)
        assert place(peer, fd) == "native"
        peer.close(fd)
        (peer if remover == "its creator" else os).unlink("/dev/shm/part")


def test_a_promise_outlives_its_name_while_the_file_is_open(box):
    peer = box.peer()
    peer.make("first", size=40 * MIB)
    peer.shm_unlink("first")
    assert place(peer, peer.make("second", size=40 * MIB)) == "memfd"


def test_a_promise_is_not_counted_again_once_it_is_taken(box):
    peer = box.peer()
    fill_all(peer, [first := peer.make("first", size=25 * MIB)])
    peer.ftruncate(first, 25 * MIB)
    assert place(peer, peer.make("second", size=25 * MIB)) == "native" and peer.stderr() == ""


@pytest.mark.parametrize("maker", ["the same process", "another process", "one without the library"])
def test_a_sparse_file_that_could_never_fit_pushes_nothing_out(box, maker):
    peer = box.peer()
    other = peer if maker == "the same process" else box.peer(PRELOAD if maker == "another process" else {})
    other.ftruncate(other.open(SHM / "disk.img", O_CREAT | O_RDWR), 1024 * MIB)
    small = [peer.make("settings", size=4096), peer.make("frames", size=20 * MIB), in_subfolders(peer, 0)]
    peer.ftruncate(small[-1], 20 * MIB)
    fill_all(peer, small)
    assert [place(peer, fd) for fd in small] == ["native"] * 3 and box.keepers() == [] and peer.stderr() == ""


def test_a_reserve_is_left_for_semaphores(box):
    def has_semaphore_after(env):
        peer = box.peer(env)
        fill_all(peer, [peer.make("first", size=60 * MIB), peer.make("second", size=4 * MIB)])
        return peer.errno_of("evaluate", "__import__('multiprocessing').Lock() and None") == 0

    assert not has_semaphore_after({})
    box.shm("64m")
    assert has_semaphore_after(PRELOAD) and box.free() == RESERVE


def test_the_reserve_is_given_up_without_a_word_to_a_file_that_cannot_move(box):
    peer = box.peer()
    fd = peer.make("shared")
    box.peer().shm_open("shared")
    peer.posix_fallocate(fd, 0, 63 * MIB)
    assert place(peer, fd) == "native" and peer.stderr() == ""


def calls_to_size(box, size):
    """The system calls of a new process that sizes one segment."""
    command = supplies.build("size_a_segment.c"), size
    trace = box.ok(supplies.tool("strace", "strace"), "-E", f"LD_PRELOAD={LIBRARY}", *command, privileged=True).stderr
    return re.findall(r"^(\w+)\(", trace, re.MULTILINE)


def test_an_ample_shm_is_not_scanned_and_a_sparse_file_stays_sparse(box):
    box.shm("8g")
    calls = calls_to_size(box, 256 * MIB)
    assert "ftruncate" in calls and not {"getdents64", "fallocate"} & set(calls)
    peer = box.peer()
    for fd in peer.make("psm_a"), peer.make("frames"), peer.open("/dev/shm/torch_table.bin", O_CREAT | O_RDWR):
        peer.ftruncate(fd, 256 * MIB)
        assert place(peer, fd) == "native" and peer.fstat(fd).st_blocks == 0


def test_the_cost_of_sizing_does_not_grow_with_the_number_of_files(box):
    counts = []
    for files in 500, 20_000:
        box.shm("64m")
        crowd(files)
        counts.append(len(calls_to_size(box, MIB)))
    assert counts[1] <= counts[0] + 5, counts
