"""What the library exports, and what its hooks mean for programs that never touch /dev/shm."""

import collections
import re
import subprocess

import pytest
from harness import LIBRARY, supplies
from harness.box import PRELOAD

# Programs may have been linked against these, so none may ever go.
RELEASED = """
open open64 openat openat64 __open_2 __open64_2 __openat_2 __openat64_2 creat creat64 shm_open shm_unlink
mkstemp mkstemp64 mkostemp mkostemp64 mkstemps mkstemps64 mkostemps mkostemps64
ftruncate ftruncate64 fallocate fallocate64 posix_fallocate posix_fallocate64 mmap mmap64 munmap
unlink unlinkat remove rename renameat renameat2
stat stat64 fstat fstat64 fstatat fstatat64 statx __xstat __xstat64 __fxstat __fxstat64 __fxstatat __fxstatat64
statfs statfs64 fstatfs fstatfs64 statvfs statvfs64 fstatvfs fstatvfs64
"""
ADDED = """
openat2 fopen fopen64 freopen freopen64 chdir fchdir lseek lseek64 lstat lstat64 __lxstat __lxstat64
readlink readlinkat __readlink_chk __readlinkat_chk realpath __realpath_chk canonicalize_file_name linkat
readdir readdir64 readdir_r readdir64_r closedir scandir scandir64 scandirat scandirat64 nftw nftw64 ftw ftw64
access eaccess euidaccess faccessat chmod lchmod fchmodat chown lchown fchownat truncate truncate64
utime utimes lutimes utimensat futimesat
getxattr lgetxattr listxattr llistxattr setxattr lsetxattr removexattr lremovexattr __asan_default_options
"""


@pytest.mark.outside
@pytest.mark.parametrize("build", ["plain", "x86_64", "aarch64"])
def test_exactly_the_hooks_are_exported(build):
    library = LIBRARY if build == "plain" else supplies.packages() / f"libshmspill-{build}.so"
    command = supplies.tool("nm", "binutils"), "-D", "--defined-only", "--format=just-symbols", library
    assert set(subprocess.check_output(command, text=True).split()) == {*RELEASED.split(), *ADDED.split()}


def test_an_address_sanitizer_program_starts_and_still_finds_an_overflow(box):
    program = supplies.build("overflow.c", "-fsanitize=address")
    env = {**PRELOAD, "SHMSPILL_NAMES": "**", "SHMSPILL_LOG": "info"}
    assert "does not come first" in box.fails(program, 9, env={"LD_PRELOAD": "libm.so.6"})
    assert "spilled to memfd" in box.ok(program, 9, env=env).stderr
    box.assert_nothing_remains()
    assert "heap-buffer-overflow" in box.fails(program, 8, env=env)


@pytest.mark.parametrize("names", ["", "**"], ids=["no setting", "everything"])
@pytest.mark.parametrize("command", ["find tree -size -2", "ls -lR tree"])
def test_listing_foreign_files_costs_few_extra_system_calls(box, command, names):
    """The scratch folder is a tmpfs, which like overlayfs cannot be told from /dev/shm by its kind of device."""
    folders = 10
    for folder in (box.tmp / f"tree/{number}" for number in range(folders)):
        folder.mkdir(parents=True)
        for number in range(30):
            (folder / f"file{number}").touch()
            (folder / f"link{number}").symlink_to(folder / f"file{number}")

    def calls(command, preload):
        strace = supplies.tool("strace", "strace"), "-E", f"LD_PRELOAD={preload}"
        done = box.ok(*strace, *command.split(), env={"SHMSPILL_NAMES": names}, privileged=True)
        return done.stdout, collections.Counter(re.findall(r"^(\w+)\(", done.stderr, re.MULTILINE))

    (native_output, native), (output, preloaded) = calls(command, ""), calls(command, LIBRARY)
    loading = calls("true", LIBRARY)[1] - calls("true", "")[1]
    assert output == native_output and native.total() > 600
    # Each folder that holds a link takes two, and no file takes any.
    extra = preloaded - native - loading
    assert extra.total() <= 10 + 2 * folders, extra
