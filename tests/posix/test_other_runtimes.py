"""A spilled name is a file to programs that ask the kernel in less usual ways."""

import errno
import os
import stat
import struct

import pytest
from harness import PROGRAMS, supplies
from harness.box import SHM
from test_looks_like_a_file import natively_too, on_both_backings
from test_one_file_system import AT_CWD, AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, stage

SYS_STATX, SYS_MMAP = {"x86_64": (332, 9), "aarch64": (291, 222)}[os.uname().machine]


@natively_too
def test_statx_through_syscall_says_what_statx_says(box, backing):
    peer = box.peer(stage(box, backing))
    (SHM / "link").symlink_to("model")
    fd, folder = peer.open("/dev/shm/model", os.O_RDONLY), peer.open("/dev/shm/set", os.O_RDONLY)
    for *arguments, kind, names in [
        (AT_CWD, b"/dev/shm/model", 0, stat.S_IFREG, 1),
        (AT_CWD, b"/dev/shm/model", AT_SYMLINK_NOFOLLOW, stat.S_IFREG, 1),
        (folder, b"part", AT_SYMLINK_NOFOLLOW, stat.S_IFREG, 2),
        (fd, b"", AT_EMPTY_PATH, stat.S_IFREG, 1),
        (AT_CWD, b"/dev/shm/link", AT_SYMLINK_NOFOLLOW, stat.S_IFLNK, 1),
    ]:
        seen = peer.c_into("syscall", 256, SYS_STATX, *arguments, 0x7FF, ...)
        count, mode = struct.unpack_from("16xI8xH", seen)
        assert (stat.S_IFMT(mode), count) == (kind, names), arguments
        assert seen == peer.c_into("statx", 256, *arguments, 0x7FF, ...)


def test_syscall_keeps_its_errors_and_all_six_arguments(box):
    peer = box.peer(stage(box, "memfd"))
    assert peer.errno_of("c_into", "syscall", 256, SYS_STATX, AT_CWD, b"/dev/shm/none", 0, 0x7FF, ...) == errno.ENOENT
    # Rust's std and libuv find out whether there is a statx by passing it null pointers.
    assert peer.errno_of("c", "syscall", SYS_STATX, 0, 0, 0, 0x7FF, 0) == errno.EFAULT
    assert peer.errno_of("c", "syscall", SYS_STATX, AT_CWD, b"/dev/shm/model", 0, 0x7FF, 0) == errno.EFAULT
    assert peer.errno_of("c", "syscall", 9999) == errno.ENOSYS
    page = os.sysconf("SC_PAGESIZE")
    (box.tmp / "pages").write_bytes(bytes(page) + b"second")
    fd = peer.open(str(box.tmp / "pages"), os.O_RDONLY)
    peer.evaluate("setattr(libc.syscall, 'restype', ctypes.c_long)")
    address = peer.c("syscall", SYS_MMAP, 0, page, 1, 1, fd, page)  # PROT_READ, MAP_SHARED
    assert peer.evaluate(f"ctypes.string_at({address})") == b"second"


@on_both_backings
def test_an_open_that_no_hook_can_see_refuses_to_follow_and_loses_nothing(box, backing):
    """Newer uutils open with O_NOFOLLOW by an instruction of their own. They must not be shown the link instead."""
    peer = box.peer(stage(box, backing))
    assert stat.S_ISREG(peer.lstat("/dev/shm/model").st_mode)
    # A function that is looked up in glibc itself passes the hooks by in the same way.
    raw = "ctypes.CDLL('libc.so.6', use_errno=True).open(b'/dev/shm/model', {}), ctypes.get_errno()"
    assert peer.evaluate(raw.format(os.O_NOFOLLOW)) == (-1, errno.ELOOP)
    assert peer.read(peer.evaluate(raw.format(os.O_RDONLY))[0], 9) == b"model\n"


def assert_works_as_natively(box, backing, *command):
    """Returns what the command printed."""
    said = []
    for kind in "native", backing:
        box.shm("64m")
        done = box.ok(*command, env=stage(box, kind))
        said.append(done.stdout + done.stderr)
    assert said[1] == said[0]
    return said[0]


@on_both_backings
def test_node_sees_a_file(box, backing):
    said = assert_works_as_natively(
        box, backing, supplies.tool("node", "nodejs"), "--no-warnings", PROGRAMS / "node_files.js"
    )
    assert said.count("/dev/shm/set/part true true true true 2 48888 /dev/shm/set/part\n") == 1


@pytest.fixture
def uutils():
    return supplies.fetch("uutils") / "usr/bin/coreutils"


UUTILS = """
mkdir out; cd out
$0 cp /dev/shm/model plain
$0 cp -a /dev/shm/model kept
$0 cp -r /dev/shm/set tree
$0 cp -a tree /dev/shm/back
$0 mv /dev/shm/model moved
$0 mv /dev/shm/set /dev/shm/back .
ls -A /dev/shm
find . ! -type d -printf '%p %y %s\\n' | sort
find . ! -type d -exec cksum {} + | sort -k3
cd ..; rm -r out
"""


@on_both_backings
def test_uutils_copy_and_move_the_bytes(box, uutils, backing):
    assert "./moved f 6\n" in assert_works_as_natively(box, backing, "sh", "-ec", UUTILS, uutils)
