"""Spilled segments behave as native ones do. Each test runs on a large native /dev/shm too."""

import errno
import fcntl
import struct
from os import O_CLOEXEC, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY

import pytest
from harness import MIB
from harness.box import ALWAYS, SHM, backing_of

AT_CWD = -100
everywhere = pytest.mark.parametrize("where", ["native", "memfd", "tmpfs"])


def env_for(box, where):
    box.shm("4g" if where == "native" else "64m")
    return {} if where == "native" else box.backing(where)


def make(peer, where, data=b""):
    fd = peer.make("ucx_shm_posix_a", data)
    assert backing_of(peer.where(fd)) == where
    return fd


@everywhere
def test_every_spelling_of_open_creates_and_attaches(box, where):
    peer = box.peer(env_for(box, where))
    folder = peer.open("/dev/shm", O_RDONLY)
    peer.chdir("/dev")
    for number, (call, *at, prefix) in enumerate(
        [
            ("open", "/dev/shm/"),
            ("open64", "/dev/shm//"),
            ("open", "shm/"),
            ("openat", folder, ""),
            ("openat64", AT_CWD, "/dev/./shm/"),
        ]
    ):
        path = f"{prefix}vllm_ec_{number}.mmap".encode()
        fd = peer.c(call, *at, path, O_CREAT | O_RDWR, 0o600)
        assert backing_of(peer.where(fd)) == where
        peer.write(fd, path)
        for attach in call, f"__{call}_2":
            assert peer.read(peer.c(attach, *at, path, O_RDONLY | O_NOFOLLOW), 99) == path
    for call in "creat", "creat64":
        peer.write(peer.c(call, b"/dev/shm/vllm_ec_0.mmap", 0o600), call.encode())
        assert peer.contents("vllm_ec_0.mmap") == call.encode()


@everywhere
def test_every_spelling_of_mkstemp(box, where):
    peer = box.peer({**env_for(box, where), **ALWAYS, "SHMSPILL_NAMES": "nccl-*.x"})
    for call, suffix, more in [
        ("mkstemp", "", ()),
        ("mkostemp", "", (O_CLOEXEC,)),
        ("mkstemps", ".x", (2,)),
        ("mkostemps", ".x", (2, O_CLOEXEC)),
    ]:
        for spelling in call, f"{call}64":
            fd, path = peer.mkstemp(f"/dev/shm/nccl-XXXXXX{suffix}", spelling, *more)
            assert len(path) == 20 + len(suffix) and path[14:20].isalnum() and path.endswith(suffix)
            assert backing_of(peer.where(fd)) == where and peer.stat(path).st_mode == 0o100600
            assert peer.get_inheritable(fd) == (O_CLOEXEC not in more)
    assert peer.errno_of("mkstemp", "/dev/shm/nccl-XXXXX") == errno.EINVAL


@pytest.mark.parametrize("call", [("ftruncate",), ("fallocate", 0, 0), ("posix_fallocate", 0)])
def test_every_spelling_of_sizing_allocates_for_nccl(box, call):
    peer = box.peer({**box.backing("memfd"), "SHMSPILL_MIN_FREE": 0})
    for spelling in call[0], f"{call[0]}64":
        fd = peer.make(f"nccl-shm-send-{spelling}")
        assert peer.c(spelling, fd, *call[1:], 70 * MIB + 1) == 0
        assert (peer.fstat(fd).st_size, peer.fstat(fd).st_blocks * 512) == (70 * MIB + 1, 70 * MIB + 4096)


@everywhere
def test_every_way_of_removing_a_name_frees_the_memory(box, where):
    peer = box.peer(env_for(box, where))
    path, other = b"/dev/shm/ucx_shm_posix_a", b"/dev/shm/filler"
    renames = (
        ("rename", other, path),
        ("renameat", AT_CWD, other, AT_CWD, path),
        ("renameat2", AT_CWD, other, AT_CWD, path, 0),
    )
    for call in (
        ("unlink", path),
        ("unlinkat", AT_CWD, path, 0),
        ("remove", path),
        ("shm_unlink", b"ucx_shm_posix_a"),
        *renames,
    ):
        fd = make(peer, where, b"still here")
        (SHM / "filler").touch()
        peer.c(*call)
        assert peer.fstat(fd).st_nlink == 0 and peer.pread(fd, 99, 0) == b"still here"
        if call in renames:
            peer.unlink(path)
    box.assert_nothing_remains()


@everywhere
@pytest.mark.parametrize("container", ["same", "other"])
def test_a_named_segment_has_one_link_in_every_spelling_of_stat(box, where, container):
    env = env_for(box, where)
    make(box.peer(env), where, b"12345")
    peer = box.peer(env) if container == "same" else box.peer_in_other_container(env)
    fd, path = peer.shm_open("ucx_shm_posix_a"), b"/dev/shm/ucx_shm_posix_a"
    calls = [
        ("stat", path, ...),
        ("fstat", fd, ...),
        ("fstatat", AT_CWD, path, ..., 0),
        ("fstatat", fd, b"", ..., 0x1000),
    ]
    calls += [("__" + call.replace("stat", "xstat"), 1, *rest) for call, *rest in calls]
    for call, *rest in calls:
        for spelling in call, f"{call}64":
            assert struct.unpack_from("16xQ24xq", peer.c_into(spelling, 256, *rest)) == (1, 5), spelling
    for at, name, flags in (AT_CWD, path, 0), (fd, b"", 0x1000):
        assert struct.unpack_from("16xI20xQ", peer.c_into("statx", 256, at, name, flags, 0x7FF, ...)) == (1, 5)


@everywhere
def test_flags_mode_and_descriptor_number(box, where):
    peer = box.peer(env_for(box, where))
    spare = [peer.dup(2) for _ in range(3)]
    peer.close(spare[1])
    peer.umask(0o027)
    fd = peer.shm_open("ucx_shm_posix_a", O_CREAT | O_RDONLY, 0o666)
    assert backing_of(peer.where(fd)) == where
    assert fd == spare[1] and peer.fstat(fd).st_mode == 0o100640 and not peer.get_inheritable(fd)
    assert peer.errno_of("write", fd, b"x") == errno.EBADF
    assert peer.errno_of("ftruncate", fd, MIB) == errno.EINVAL
    assert peer.errno_of("shm_open", "ucx_shm_posix_a", O_CREAT | O_EXCL | O_RDWR) == errno.EEXIST
    writer = peer.c("open", b"/dev/shm/ucx_shm_posix_a", O_WRONLY)
    assert writer == spare[2] + 1 and peer.get_inheritable(writer)
    peer.write(writer, b"abc")
    assert peer.read(fd, 9) == b"abc"
    peer.shm_open("ucx_shm_posix_a", O_RDWR | O_TRUNC)
    assert peer.fstat(fd).st_size == 0


@everywhere
def test_a_mapping_survives_its_name_and_the_name_can_be_used_again(box, where):
    peer = box.peer(env_for(box, where))
    mapping = peer.map_in(make(peer, where, b"old"))
    peer.shm_unlink("ucx_shm_posix_a")
    make(peer, where, b"new")
    assert (peer.peek(mapping, 0, 3), peer.contents("ucx_shm_posix_a")) == (b"old", b"new")


@everywhere
def test_the_longest_name_and_a_name_relative_to_a_subfolder(box, where):
    peer, longest = box.peer(env_for(box, where)), "vllm_ec_".ljust(250, "x") + ".mmap"
    fd = peer.open(f"/dev/shm/{longest}", O_CREAT | O_RDWR)
    peer.write(fd, b"found")
    assert backing_of(peer.where(fd)) == where and peer.contents(longest) == b"found"
    peer.mkdir("/dev/shm/folder")
    peer.rename(f"/dev/shm/{longest}", "/dev/shm/folder/other")
    peer.chdir("/dev/shm/folder")
    assert peer.read(peer.open("other", O_RDONLY | O_NOFOLLOW), 9) == b"found"


@everywhere
def test_a_sparse_size_stays_sparse(box, where):
    peer = box.peer(env_for(box, where))
    fd = make(peer, where)
    peer.ftruncate(fd, 1 << 40)
    peer.poke(peer.map_in(fd), 1 << 39, b"x")
    assert peer.fstat(fd).st_blocks * 512 == 4096


@everywhere
def test_a_lock_goes_with_the_last_close_and_a_descriptor_survives_exec(box, where):
    env = env_for(box, where)
    one, other = box.peer(env), box.peer(env)
    fd = make(one, where, b"inherited")
    one.flock(fd, fcntl.LOCK_EX)
    theirs = other.shm_open("ucx_shm_posix_a")
    assert other.errno_of("flock", theirs, fcntl.LOCK_SH) == errno.EAGAIN
    one.close(fd)
    other.flock(theirs, fcntl.LOCK_EX)
    other.set_inheritable(theirs, True)
    assert other.system(f'test "$(cat <&{theirs})" = inherited') == 0
