"""What the library exports, and what its hooks mean for programs that never touch /dev/shm."""

import collections
import os
import re
import subprocess

import pytest
from harness import LIBRARY, supplies
from harness.box import PRELOAD

# Programs may have been linked against these, so none may ever go.
EXPORTS = """
access aio_read aio_read64 aio_write aio_write64 __asan_default_options backtrace_symbols_fd canonicalize_file_name
chdir chmod chown close close_range closedir closefrom copy_file_range creat creat64 dprintf __dprintf_chk dup dup2
dup3 eaccess euidaccess faccessat fallocate fallocate64 fchdir fchmod fchmodat fchown fchownat fclose fcntl fcntl64
fdopen flock fopen fopen64 _Fork fremovexattr freopen freopen64 fsetxattr fstat fstat64 fstatat fstatat64 fstatfs
fstatfs64 fstatvfs fstatvfs64 ftruncate ftruncate64 ftw ftw64 futimens futimes futimesat __fxstat __fxstat64 __fxstatat
__fxstatat64 getxattr inotify_add_watch ioctl lchmod lchown lgetxattr link linkat lio_listio lio_listio64 listxattr
llistxattr lockf lockf64 lremovexattr lseek lseek64 lsetxattr lstat lstat64 lutimes __lxstat __lxstat64 mkostemp
mkostemp64 mkostemps mkostemps64 mkstemp mkstemp64 mkstemps mkstemps64 mmap mmap64 munmap nftw nftw64 open open64
__open64_2 __open_2 openat openat2 openat64 __openat64_2 __openat_2 opendir pathconf popen posix_fallocate
posix_fallocate64 posix_spawn posix_spawnp prctl pread pread64 __pread64_chk __pread_chk preadv preadv2 preadv64
preadv64v2 pwrite pwrite64 pwritev pwritev2 pwritev64 pwritev64v2 read __read_chk readdir readdir64 readdir64_r
readdir_r readlink __readlink_chk readlinkat __readlinkat_chk readv realpath __realpath_chk remove removexattr rename
renameat renameat2 scandir scandir64 scandirat scandirat64 sem_close sem_open sem_unlink sendfile sendfile64 sendmmsg
sendmsg setxattr shm_open shm_unlink shmspill_copy splice stat stat64 statfs statfs64 statvfs statvfs64 statx syscall
system truncate truncate64 unlink unlinkat utime utimensat utimes vdprintf __vdprintf_chk vfork wait wait3 wait4 waitid
waitpid write writev __xstat __xstat64
"""


@pytest.mark.outside
@pytest.mark.parametrize("build", ["plain", "x86_64", "aarch64"])
def test_exactly_the_hooks_are_exported(build):
    library = LIBRARY if build == "plain" else supplies.packages() / f"libshmspill-{build}.so"
    command = supplies.tool("nm", "binutils"), "-D", "--defined-only", "--format=just-symbols", library
    assert set(subprocess.check_output(command, text=True).split()) == set(EXPORTS.split())


def test_an_address_sanitizer_program_starts_and_still_finds_an_overflow(box):
    # The compiler has Ubuntu's default, which the harness must undo: glibc would abort before the sanitizer reports.
    program = supplies.build("overflow.c", "-fsanitize=address", compiler=("cc", "-D_FORTIFY_SOURCE=3"))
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


def test_fstat_of_an_inherited_native_file_with_no_name_does_not_look_in_proc(box):
    """A DataLoader does that three times for each small batch."""

    def looks(fd):
        strace = supplies.tool("strace", "strace"), "-E", f"LD_PRELOAD={LIBRARY}", "--trace=/readlink"
        return box.ok(*strace, "stat", "-", stdin=fd, privileged=True).stderr.count("/fd/0")

    assert (looks(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR)), looks(os.memfd_create("any"))) == (0, 1)
