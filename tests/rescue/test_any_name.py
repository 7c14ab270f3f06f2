"""With nothing set but LD_PRELOAD, shared memory that fits stays a plain file, and moves if not, under any name."""

import errno
import fcntl
import os
import struct
import subprocess
import sys
import zipfile
from os import O_APPEND, O_CREAT, O_EXCL, O_NONBLOCK, O_RDONLY, O_RDWR, O_TMPFILE, O_WRONLY, SEEK_CUR, SEEK_SET

import pytest
from harness import MIB, sandbox
from harness.box import PRELOAD, SHM, warnings
from harness.moves import DURING_COPY, TOO_LARGE, held, place
from harness.rescue import printed_settings
from harness.system import refusing

CREATE = O_CREAT | O_RDWR


def announce(peer, fd, way, size):
    if way == "lseek":
        peer.lseek(fd, size - 1, SEEK_SET)
        peer.write(fd, b"\0")
    else:
        assert peer.c(way, fd, *{"ftruncate": (), "posix_fallocate": (0,), "fallocate": (0, 0)}[way], size) == 0


@pytest.mark.parametrize("way", ["ftruncate", "fallocate", "posix_fallocate", "lseek"])
def test_each_way_of_announcing_a_size_rescues_a_chosen_name(box, way):
    def fill(env):
        creator = box.peer(env)
        fd = creator.make("frames")
        announce(creator, fd, way, 70 * MIB)
        creator.touch_all(creator.map_in(fd))
        assert creator.stderr() == ""
        creator.exit()

    with pytest.raises((OSError, AssertionError), match="ended with -7|No space left|assert 28 == 0"):
        fill({})
    box.shm("64m")
    fill(PRELOAD)
    reader = box.peer()
    assert reader.pread(reader.shm_open("frames"), 2, 70 * MIB - 4096) == b"\1\0"
    reader.shm_unlink("frames")
    box.assert_nothing_remains()


def test_what_fits_needs_no_keeper_and_no_library_to_read_it(box):
    peer = box.peer()
    for name in "settings", "torch_12_345_0":
        peer.make(name, b"plain", 4096)
        assert box.peer({}).contents(name) == b"plain"
    assert box.keepers() == [] and sorted(path.name for path in SHM.iterdir()) == ["settings", "torch_12_345_0"]


USERS_FILES = """
import sqlite3, zipfile
for name in "nccl-logs.zip", "torch_features.npz", "psm_notes":
    with zipfile.ZipFile("/dev/shm/" + name, "a") as archive:
        archive.writestr(str(len(archive.namelist())), name)
with sqlite3.connect("/dev/shm/vllm_cache.db") as database:
    database.execute("create table if not exists runs(n)")
    database.execute("insert into runs values (1)")
    print(*database.execute("select count(*) from runs").fetchone())
"""


def test_a_users_files_with_known_prefixes_stay_plain_files(box):
    assert [box.ok(sys.executable, "-c", USERS_FILES, env=PRELOAD).stdout for _ in range(2)] == ["1\n", "2\n"]
    assert not any(path.is_symlink() for path in SHM.iterdir())
    for name in "nccl-logs.zip", "torch_features.npz", "psm_notes":
        box.ok("mv", SHM / name, box.tmp)
        assert zipfile.ZipFile(box.tmp / name).read("1") == name.encode()


@pytest.mark.parametrize("made_by", ["O_TMPFILE", "unlink"])
def test_a_nameless_file_moves_without_a_keeper(box, made_by):
    peer = box.peer()
    if made_by == "unlink":
        fd = peer.make("scratch")
        peer.shm_unlink("scratch")
    else:
        fd = peer.open("/dev/shm", O_TMPFILE | O_EXCL | O_RDWR, 0o600)
    peer.write(fd, b"kept")
    peer.ftruncate(fd, TOO_LARGE)
    assert place(peer, fd) == "memfd" and peer.pread(fd, 4, 0) == b"kept" and peer.fstat(fd).st_nlink == 0
    assert box.leftovers() == []


@pytest.mark.parametrize("names, expected", [("", "native"), ("**", "memfd")])
def test_a_temporary_file_that_can_get_a_name_spills_only_if_it_is_listed(box, names, expected):
    peer = box.peer({**PRELOAD, "SHMSPILL_NAMES": names})
    fd = peer.open("/dev/shm", O_TMPFILE | O_RDWR, 0o600)
    peer.write(fd, b"whole")
    peer.ftruncate(fd, TOO_LARGE)
    peer.map_in(fd)
    peer.link(f"/proc/self/fd/{fd}", "finished", dst_dir_fd=peer.open("/dev/shm", O_RDONLY))
    assert place(peer, fd) == expected and box.peer().contents("finished") == b"whole"
    assert (SHM / "finished").is_symlink() == bool(names)


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
@pytest.mark.parametrize("flags", [O_RDWR, O_WRONLY, O_RDWR | O_APPEND | O_NONBLOCK, O_WRONLY | os.O_SYNC])
def test_a_file_takes_its_bytes_holes_mode_offset_and_flags_along(box, backing, flags):
    head, tail = os.urandom(300_001), os.urandom(5000)
    peer = box.peer(box.backing(backing))
    fd = peer.shm_open("table", flags | O_CREAT)
    with open(SHM / "table", "wb") as file:
        file.write(head)
        file.seek(30 * MIB)
        file.write(tail)
    (SHM / "table").chmod(0o646)
    peer.set_inheritable(fd, bool(flags & O_WRONLY))
    peer.lseek(fd, 77, SEEK_SET)

    def state():
        file, chosen = peer.fstat(fd), os.O_ACCMODE | O_APPEND | O_NONBLOCK | os.O_SYNC
        of_descriptor = peer.status_flags(fd) & chosen, peer.get_inheritable(fd), peer.lseek(fd, 0, SEEK_CUR)
        return file.st_mode, file.st_blocks, file.st_nlink, of_descriptor, peer.listdir("/proc/self/fd")

    before = state()
    peer.ftruncate(fd, TOO_LARGE)
    assert place(peer, fd) == backing and state() == before
    assert (SHM / "table").read_bytes() == (head.ljust(30 * MIB, b"\0") + tail).ljust(TOO_LARGE, b"\0")
    assert box.free() == 64 * MIB


def test_a_file_keeps_its_group_and_what_was_allocated(box):
    peer = box.peer()
    fd = peer.make("table")
    group = 4321 if sandbox.IS_REAL_ROOT else os.getegid()
    peer.fchown(fd, -1, group)
    peer.posix_fallocate(fd, 0, 8 * MIB)
    peer.ftruncate(fd, TOO_LARGE)
    moved = peer.fstat(fd)
    assert (place(peer, fd), moved.st_gid, moved.st_blocks * 512) == ("memfd", group, 8 * MIB)


def test_a_header_that_an_earlier_descriptor_wrote_survives_the_mapping(box):
    peer = box.peer()
    peer.make("array", b"header")
    fd = peer.shm_open("array")
    assert peer.lseek(fd, TOO_LARGE - 1, SEEK_SET) == TOO_LARGE - 1
    peer.write(fd, b"!")
    mapping = peer.map_in(fd)
    assert place(peer, fd) == "memfd"
    assert (peer.peek(mapping, 0, 6), peer.peek(mapping, TOO_LARGE - 1, 9)) == (b"header", b"!")


def test_a_file_that_is_sized_and_then_opened_again_is_explained_when_it_is_mapped(box):
    """As pyarrow.create_memory_map makes a file."""

    def mapped(env):
        box.shm("64m")
        peer = box.peer(env)
        peer.ftruncate(first := peer.open("/dev/shm/table", O_CREAT | O_WRONLY), TOO_LARGE)
        peer.close(first)
        return peer, peer.map_in(peer.open("/dev/shm/table", O_RDWR))

    peer, mapping = mapped(PRELOAD)
    setting = printed_settings(peer.stderr())
    with pytest.raises(ChildProcessError, match="ended with -7"):
        peer.touch_all(mapping)
    peer, mapping = mapped({**PRELOAD, **setting})
    peer.touch_all(mapping)
    assert peer.stderr() == ""


def test_a_file_that_has_been_mapped_to_write_moves_when_it_is_sized_again(box):
    peer = box.peer()
    fd = peer.make("table", size=4096)
    peer.swap_through_mapping(fd, 0, b"kept")
    assert place(peer, fd) == "native"
    peer.ftruncate(fd, TOO_LARGE)
    assert place(peer, fd) == "memfd" and peer.pread(fd, 4, 0) == b"kept"


@pytest.mark.parametrize("spelling", ["absolute", "working folder", "open folder", "link to /dev/shm"])
def test_a_listed_file_in_a_subfolder_spills_however_its_path_is_spelled(box, spelling):
    (folder := SHM / "job/rank 0").mkdir(parents=True)
    (box.tmp / "fast").symlink_to(SHM)
    peer = box.peer({**PRELOAD, "SHMSPILL_NAMES": "job/**"})
    if spelling == "working folder":
        peer.chdir(folder)
        fd = peer.open("cache", CREATE)
    elif spelling == "open folder":
        fd = peer.open("rank 0/cache", CREATE, dir_fd=peer.open("/dev/shm/job", O_RDONLY))
    else:
        fd = peer.open(f"{SHM if spelling == 'absolute' else box.tmp / 'fast'}/job/rank 0/cache", CREATE)
    peer.ftruncate(fd, TOO_LARGE)
    peer.poke(peer.map_in(fd), 0, b"found")
    other = box.peer()
    assert place(peer, fd) == "memfd" and other.read(other.open(folder / "cache", O_RDONLY), 5) == b"found"


def test_a_file_moves_on_when_its_spill_folder_is_too_small_in_turn(box):
    peer = box.peer({**PRELOAD, "SHMSPILL_DIR": box.folder(size="80m")})
    fd = peer.make("table", b"twice moved")
    for size, expected in (MIB, "native"), (70 * MIB, "tmpfs"), (TOO_LARGE, "memfd"):
        peer.ftruncate(fd, size)
        assert place(peer, fd) == expected and box.peer().contents("table") == b"twice moved"
    assert list(box.folders[0].iterdir()) == []


@pytest.mark.parametrize("special", ["second name", "extended attribute", "semaphore"])
def test_a_file_that_would_lose_something_stays(box, special):
    peer, name = box.peer(), "sem.table" if special == "semaphore" else "table"
    fd = peer.make(name)
    if special == "second name":
        os.link(SHM / name, SHM / "alias")
    elif special == "extended attribute":
        # An access control list that lets user 1234 read. Other attributes need Linux 6.6 on a tmpfs.
        user = 1234 if sandbox.IS_REAL_ROOT else 0
        entries = (1, 6, 0), (2, 4, user), (4, 0, 0), (0x10, 4, 0), (0x20, 0, 0)
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
        os.setxattr(SHM / name, "system.posix_acl_access", acl)
    assert peer.errno_of("posix_fallocate", fd, 0, TOO_LARGE) == errno.ENOSPC
    assert place(peer, fd) == "native"


def test_deepspeed_sizes_its_buffers_by_one_write(box):
    def written(env):
        peer = box.peer(env)
        fd = peer.shm_open("deepspeed_allreduce_buffer_0_127.0.0.1_29500_0", CREATE)
        return peer.evaluate(f"os.write({fd}, bytes({66 * MIB}))")

    assert written({}) == 64 * MIB
    box.shm("64m")
    assert written(PRELOAD) == 66 * MIB


def test_pytorch_segments_stay_allocated_until_only_the_reserve_is_left(box):
    peer = box.peer()
    segments = [peer.make(f"torch_1_2_{number}", size=2 * MIB) for number in range(40)]
    assert [place(peer, fd) for fd in segments] == ["native"] * 30 + ["memfd"] * 10
    assert {peer.fstat(fd).st_blocks * 512 for fd in segments} == {2 * MIB} and peer.stderr() == ""


@pytest.mark.parametrize("name, size", [("ucx_shm_posix_a", 4096), ("psm_0a1b2c3d", 65 * MIB)])
def test_a_known_segment_that_has_spilled_can_grow_after_it_is_mapped(box, name, size):
    peer = box.peer()
    fd = peer.make(name, size=size)
    early = peer.map_in(fd)
    peer.ftruncate(fd, 70 * MIB)
    peer.touch_all(peer.map_in(fd))
    assert peer.peek(early, 0, 1) == b"\1"


class TestWithoutLeases:
    """gVisor and Linux before 5.3 have none. Only what the table vouches for can move there."""

    def peer(self, box):
        no_leases = refusing(f"fcntl:{fcntl.F_SETLEASE}", errno.EINVAL)
        return box.peer(PRELOAD, no_leases)

    @pytest.mark.parametrize("name", ["nccl-shm-send-a", "torch_1_2_3", "psm_a"])
    def test_a_known_segment_that_was_made_exclusively_moves(self, box, name):
        peer = self.peer(box)
        assert place(peer, peer.make(name, b"moved", 70 * MIB)) == "memfd"
        assert box.peer().contents(name) == b"moved" and peer.stderr() == ""

    def test_a_duplicate_moves_along(self, box):
        peer = self.peer(box)
        copy = peer.dup(fd := peer.make("psm_a"))
        peer.ftruncate(fd, TOO_LARGE)
        peer.pwrite(copy, b"same", 0)
        assert place(peer, copy) == "memfd" and peer.pread(fd, 4, 0) == b"same"

    def test_ranks_that_all_create_a_name_with_a_known_prefix_get_one_memory(self, box):
        first, second = (self.peer(box) for _ in range(2))
        mine, theirs = (rank.shm_open("torch_cache", CREATE) for rank in (first, second))
        first.ftruncate(mine, TOO_LARGE)
        first.pwrite(mine, b"same", 0)
        assert second.pread(theirs, 4, 0) == b"same"

    def test_an_access_time_that_is_set_during_the_copy_is_kept(self, box):
        peer = self.peer(box)
        fd, path = peer.mkstemp(f"{SHM}/Intel_MPI_XXXXXX")
        peer.write(fd, b"head")
        with held(peer, DURING_COPY, "ftruncate", fd, TOO_LARGE):
            subprocess.run(["touch", "-a", "--date=@1000000000", path], check=True)
        peer.answer()
        assert place(peer, fd) == "memfd" and peer.fstat(fd).st_atime == 1_000_000_000

    @pytest.mark.parametrize("doubt", ["unknown name", "not exclusive", "written"])
    def test_any_other_file_stays(self, box, doubt):
        peer = self.peer(box)
        flags = CREATE if doubt == "not exclusive" else CREATE | O_EXCL
        fd = peer.shm_open("frames" if doubt == "unknown name" else "psm_a", flags)
        if doubt == "written":
            peer.write(fd, b"x")
        peer.ftruncate(fd, TOO_LARGE)
        assert place(peer, fd) == "native" and peer.fstat(fd).st_size == TOO_LARGE
        assert len(warnings(peer.stderr())) == 1
