"""Where segments go, and what happens when a place will not have them."""

import errno
import os

import pytest
from harness import MIB, ROOT, sandbox
from harness.box import ALWAYS, BACKINGS, PRELOAD, SHM, TINY, backing_of, eventually, warnings
from harness.system import with_own_tmpfs

CREATE = os.O_CREAT | os.O_RDWR


def place(peer, name, size=0):
    return backing_of(peer.where(peer.make(name, size=size)))


def bad_folder(box, cause):
    if cause == "is on disk":
        return ROOT / "tests"
    if cause == "is on /dev/shm itself":
        return SHM
    folder = box.folder(size="1m")
    if cause == "is full":
        box.fill(folder)
    if cause == "is not writable":
        sandbox.mount("", folder, flags=sandbox.REMOUNT | sandbox.READ_ONLY)
    return folder / "nowhere" if cause == "is missing" else folder


@pytest.mark.parametrize("cause", ["is missing", "is not writable", "is full", "is on disk", "is on /dev/shm itself"])
@pytest.mark.parametrize("then", ["memfd", "tmpfs"])
def test_an_unfit_folder_gets_one_warning_and_the_next_backing_is_used(box, cause, then):
    box.shm(TINY)
    folders = [bad_folder(box, cause)] + [box.folder()] * (then == "tmpfs")
    peer = box.peer({**PRELOAD, "SHMSPILL_DIR": ":".join(map(str, folders))})
    assert {place(peer, f"nccl-shm-send-{number}", 2 * MIB) for number in range(3)} == {then}
    (warning,) = warnings(peer.stderr())
    assert f"{folders[0]} {cause}" in warning


def test_a_folder_that_this_user_may_not_write_is_passed_over(box):
    folder = box.folder()
    folder.chmod(0o755)
    peer = box.peer({**PRELOAD, "SHMSPILL_DIR": folder}, user=1234)
    assert place(peer, "ucx_shm_posix_a") == "memfd"
    assert f"{folder} is not writable (permission denied)" in peer.stderr()


@pytest.mark.parametrize("size", ["ftruncate", "posix_fallocate"])
@pytest.mark.parametrize("start", ["native", "tmpfs"])
def test_an_empty_segment_moves_when_its_size_does_not_fit(box, start, size):
    env = {"SHMSPILL_MIN_FREE": 0} if start == "native" else {"SHMSPILL_DIR": box.folder(size="8m")}
    peer = box.peer({**PRELOAD, **env})
    fd = peer.shm_open("ucx_shm_posix_a", CREATE | os.O_APPEND, 0o640)
    assert backing_of(peer.where(fd)) == start
    peer.ftruncate(fd, 100 * MIB) if size == "ftruncate" else peer.posix_fallocate(fd, 0, 100 * MIB)
    assert backing_of(peer.where(fd)) == "memfd"
    assert peer.fstat(fd).st_mode & 0o777 == 0o640 and peer.status_flags(fd) & os.O_APPEND
    assert not peer.get_inheritable(fd)
    peer.poke(peer.map_in(fd), 0, b"moved")
    assert box.peer().contents("ucx_shm_posix_a") == b"moved"
    peer.shm_unlink("ucx_shm_posix_a")
    box.assert_nothing_remains()


def test_sparse_segments_that_fit_only_one_at_a_time_do_not_all_stay(box):
    peer = box.peer({**PRELOAD, "SHMSPILL_MIN_FREE": 0})
    assert [place(peer, f"ucx_shm_posix_{name}", 40 * MIB) for name in "ab"] == ["native", "memfd"]


def test_a_segment_that_another_process_holds_never_moves(box):
    peer = box.peer({**PRELOAD, "SHMSPILL_MIN_FREE": 0})
    fd = peer.make("ucx_shm_posix_a", b"x")
    box.peer().shm_open("ucx_shm_posix_a")
    assert peer.errno_of("posix_fallocate", fd, 0, 100 * MIB) == errno.ENOSPC
    assert backing_of(peer.where(fd)) == "native" and peer.fstat(fd).st_size == 1
    assert "set SHMSPILL_MODE=always" in peer.stderr()


def test_hugetlbfs_serves_nccl_only(box):
    peer = box.peer(box.backing("hugetlbfs") | ALWAYS)
    assert (place(peer, "nccl-shm-send-a", 5), place(peer, "ucx_shm_posix_a", 5)) == ("hugetlbfs", "memfd")
    assert peer.stderr() == ""


def test_a_huge_page_pool_that_runs_dry_passes_segments_on(box):
    box.shm(TINY)
    env, hog = box.backing("hugetlbfs"), os.open(box.folder("hugetlbfs") / "filler", CREATE)
    with pytest.raises(OSError):
        os.posix_fallocate(hog, 0, 1 << 40)
    os.ftruncate(hog, os.fstat(hog).st_blocks * 512 - 24 * MIB)
    peer, places = box.peer(env), []
    for number in range(4):
        fd = peer.make(f"nccl-shm-send-{number}", size=9_637_892)
        peer.touch_all(peer.map_in(fd, 9_637_892))
        places.append(backing_of(peer.where(fd)))
    assert places == ["hugetlbfs"] * 2 + ["memfd"] * 2
    (warning,) = warnings(peer.stderr())
    assert f"{env['SHMSPILL_DIR']} is full" in warning


def test_munmap_of_other_programs_huge_pages_is_not_rounded(box):
    peer = box.peer()
    fd = peer.open(str(box.folder("hugetlbfs") / "theirs"), CREATE)
    peer.ftruncate(fd, 2 * MIB)
    address = peer.evaluate(f"ctypes.addressof(ctypes.c_char.from_buffer(maps[map_in({fd})]))")
    assert peer.errno_of("c", "munmap", address, 4096) == errno.EINVAL


@pytest.mark.parametrize("backing", BACKINGS)
def test_programs_without_the_library_can_attach(box, backing):
    box.shm(TINY)
    creator = box.peer(box.backing(backing))
    fd, path = creator.mkstemp("/dev/shm/nccl-XXXXXX")
    creator.ftruncate(fd, 2 * MIB)
    assert backing_of(creator.where(fd)) == backing
    creator.poke(creator.map_in(fd), 0, b"hello")
    assert box.ok("head", "-c5", path).stdout == "hello"
    assert str(2 * MIB) in box.ok("ls", "-lL", path).stdout
    assert len(os.readlink(path)) < 128


def test_an_unlink_without_the_library_frees_a_memfd(box):
    assert place(box.peer(), "ucx_shm_posix_a", 4096) == "memfd"
    (SHM / "ucx_shm_posix_a").unlink()
    box.assert_nothing_remains()


def test_the_next_spill_sweeps_files_whose_name_or_creator_is_gone(box):
    env = box.backing("tmpfs") | ALWAYS
    gone, alive = box.peer(env), box.peer(env)
    gone.make_many(["nccl-shm-send-dead", "ucx_shm_posix_kept", "ucx_shm_posix_renamed", "ucx_shm_posix_unlinked"])
    alive.make_many(["nccl-shm-send-alive"])
    gone.exit()
    (SHM / "ucx_shm_posix_unlinked").unlink()
    (SHM / "ucx_shm_posix_renamed").rename(SHM / "elsewhere")
    sweeper = box.peer(env)
    sweeper.make_many(["ucx_shm_posix_next"])
    kept = sorted(file.read_bytes() for file in env["SHMSPILL_DIR"].iterdir())
    assert kept == [b"nccl-shm-send-alive", b"ucx_shm_posix_kept", b"ucx_shm_posix_next", b"ucx_shm_posix_renamed"]
    assert sorted(path.name for path in SHM.glob("[!.]*")) == [
        "elsewhere",
        "nccl-shm-send-alive",
        "ucx_shm_posix_kept",
        "ucx_shm_posix_next",
    ]


def test_a_folder_shared_with_another_shm_keeps_that_ones_segments(box):
    env = box.backing("tmpfs") | ALWAYS
    own_shm = with_own_tmpfs(SHM, "-pf", "--mount-proc")
    other = box.peer(env, own_shm, privileged=True)
    other.make_many(["ucx_shm_posix_a"])
    fd = other.make("nccl-shm-send-a", b"mapped only", 4096)
    other.c("mmap", 0, 4096, 1, 1, fd, 0)
    other.close(fd)
    box.peer(env).make("ucx_shm_posix_next")
    assert len(os.listdir(env["SHMSPILL_DIR"])) == 3
    assert (other.contents("ucx_shm_posix_a"), other.contents("nccl-shm-send-a")) == (
        b"ucx_shm_posix_a",
        b"mapped only",
    )


def test_a_name_whose_folder_is_not_mounted_here_is_left_alone(box):
    env = box.backing("tmpfs")
    creator = box.peer(env)
    creator.make("ucx_shm_posix_a", b"mine")
    hidden = with_own_tmpfs(env["SHMSPILL_DIR"])
    other = box.peer(env, hidden, privileged=True)
    assert other.errno_of("shm_open", "ucx_shm_posix_a", CREATE) == errno.ENOENT
    assert "not visible here" in other.stderr()
    assert creator.contents("ucx_shm_posix_a") == b"mine"


def test_links_into_folders_that_have_vanished_take_no_room_and_stop_nothing(box):
    env = box.backing("tmpfs")
    box.fill()
    for _ in range(20):
        rank = box.peer(env, with_own_tmpfs(env["SHMSPILL_DIR"]), privileged=True)
        fd, name = rank.mkstemp("/dev/shm/nccl-XXXXXX")
        rank.posix_fallocate(fd, 0, MIB)
        assert backing_of(os.readlink(name)) == "tmpfs" and warnings(rank.stderr()) == []
        rank.process.kill()
        rank.process.wait()
        # This takes the vanished folder's device number, so nothing proves that its link is dead.
        box.folder()


def test_a_name_whose_file_was_removed_can_be_made_again(box):
    env = box.backing("tmpfs")
    peer = box.peer(env)
    peer.make("ucx_shm_posix_a", b"old")
    next(env["SHMSPILL_DIR"].iterdir()).unlink()
    assert peer.errno_of("contents", "ucx_shm_posix_a") == errno.ENOENT
    peer.make("ucx_shm_posix_a", b"new")
    assert peer.contents("ucx_shm_posix_a") == b"new"


def test_nccl_names_go_with_their_creator_and_others_do_not(box):
    box.shm(TINY)
    creator = box.peer()
    assert place(creator, "nccl-shm-send-a", 2 * MIB) == "memfd"
    creator.make_many(["ucx_shm_posix_a"])
    creator.process.kill()
    assert eventually(lambda: not (SHM / "nccl-shm-send-a").is_symlink() and len(box.held()) == 1)
    assert box.peer().contents("ucx_shm_posix_a") == b"ucx_shm_posix_a"


def test_ordinary_files_and_semaphores_stay_native(box):
    env = {**PRELOAD, "SHMSPILL_NAMES": "*"}
    box.ok("sh", "-ec", "cd /dev/shm; echo a >notes; echo b >nccl-output; cp notes /dev/shm/torch_model.pt", env=env)
    peer = box.peer(env)
    peer.open("/dev/shm/database", CREATE)
    peer.c("sem_open", b"/psm_lock", os.O_CREAT, 0o600, 0)
    assert {path.name for path in SHM.iterdir() if not path.is_symlink()} == {
        *("notes", "nccl-output", "torch_model.pt", "database", "sem.psm_lock")
    }


def test_the_hint_comes_when_sparse_segments_add_up_and_holds_no_shell_code(box):
    peer = box.peer({**PRELOAD, "SHMSPILL_NAMES": "it's$(x)"})
    peer.make("first", size=40 * MIB)
    assert peer.stderr() == ""
    fd = peer.make("second\nline")
    box.peer({}).shm_open("second\nline")
    peer.ftruncate(fd, 40 * MIB)
    (hint,) = peer.stderr().splitlines()
    assert hint.endswith("set SHMSPILL_NAMES='it?s$(x),*'")
