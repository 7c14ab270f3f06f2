"""Every call of glibc's that can use or change a file, made while a move is held at a dangerous point.

The files, descriptors, offsets and locks must end as they do without the library, with the call first or last.
The calls are written in the words of programs/racer.py. `fd` and `PATH` are the file that moves.
"""

import itertools
import re

import pytest
from harness import Missing, sandbox, selection
from harness.moves import BEFORE_EXCHANGE, BEFORE_SWITCH, DURING_COPY
from harness.races import STARTS, Referee


def each(names, arguments, word="call"):
    return [f"{word}({name!r}, {arguments})" for name in names.split()]


CHANGES_BY_DESCRIPTOR = {
    "write": [
        *each("write", "fd, DATA, 4"),
        *each("pwrite pwrite64", "fd, DATA, 4, 9"),
        *each("writev", "fd, FROM_DATA, 1"),
        *each("pwritev pwritev64", "fd, FROM_DATA, 1, 9"),
        *each("pwritev2 pwritev64v2", "fd, FROM_DATA, 1, -1, 0"),
        *each("sendfile sendfile64", "fd, source, 0, 4"),
        *each("copy_file_range", "source, 0, fd, 0, 4, 0"),
        *each("splice", "full_pipe(), 0, fd, 0, 4, 0"),
    ],
    "offset": [
        *each("read", "fd, out, 4"),
        *each("__read_chk", "fd, out, 4, 256"),
        *each("readv", "fd, INTO_OUT, 1"),
        *each("preadv2 preadv64v2", "fd, INTO_OUT, 1, -1, 0"),
        *each("lseek lseek64", "fd, 5, os.SEEK_CUR"),
        *each("sendfile sendfile64", "source, fd, 0, 4"),
        *each("copy_file_range", "fd, 0, source, 0, 4, 0"),
        "call('splice', fd, 0, own.pipe[1], 0, 4, 0), os.read(own.pipe[0], 4)",
    ],
    "size": [
        *each("ftruncate ftruncate64", "fd, 7"),
        *each("fallocate fallocate64", "fd, 0, SIZE, 4096"),
        *each("fallocate", "fd, 3, 2, 8"),  # Punches a hole.
        *each("posix_fallocate posix_fallocate64", "fd, SIZE, 4096"),
        *each("truncate", "through_proc(), 7"),
    ],
    "metadata": [
        *each("fchmod", "fd, 0o604"),
        *each("chmod", "through_proc(), 0o604"),
        *each("fchown", "fd, -1, GROUP"),
        *each("fchownat", "fd, b'', -1, GROUP, EMPTY_PATH"),
        *each("futimens futimes", "fd, TIMES"),
        *each("futimesat", "fd, 0, TIMES"),
        *each("utimensat", "fd, b'', TIMES, EMPTY_PATH"),
        *each("fsetxattr", "fd, b'user.note', DATA, 4, 0"),
        *each("fremovexattr", "fd, b'user.note'"),
        *each("linkat", "CWD, through_proc(), CWD, NEW, 0x400"),  # AT_SYMLINK_FOLLOW
    ],
    "lock": [
        *each("flock", "fd, fcntl.LOCK_EX"),
        *each("lockf lockf64", "fd, os.F_LOCK, 0"),
        *each("fcntl fcntl64", "fd, fcntl.F_SETLK, whole_file()"),
        *each("fcntl", "fd, fcntl.F_SETLKW, whole_file()"),
        *each("fcntl", "fd, fcntl.F_OFD_SETLK, whole_file()"),
    ],
    "flags": [
        *each("fcntl fcntl64", "fd, fcntl.F_SETFL, os.O_APPEND"),
        *each("fcntl", "fd, fcntl.F_SETFD, fcntl.FD_CLOEXEC"),
        *each("fcntl", "fd, fcntl.F_SETSIG, signal.SIGUSR1"),
        *each("fcntl", "fd, fcntl.F_GETLEASE"),
        *each("ioctl", "fd, 0x5421, packed('i', 1)"),  # FIONBIO
        *each("ioctl", "fd, 0x5451"),  # FIOCLEX
    ],
    "duplicate": [
        *each("dup", "fd", "descriptor"),
        *each("dup2", "fd, 50", "descriptor"),
        *each("dup3", "fd, 50, os.O_CLOEXEC", "descriptor"),
        *each("fcntl fcntl64", "fd, fcntl.F_DUPFD, 50", "descriptor"),
        *each("fcntl", "fd, fcntl.F_DUPFD_CLOEXEC, 50", "descriptor"),
        *each("mmap mmap64", "0, 4096, 3, mmap.MAP_SHARED, fd, 0", "mapping"),
        *each("sendmsg sendmmsg", "", "send"),
    ],
    "reopen": [
        *each("open", "through_proc(), os.O_RDWR", "descriptor"),
        *each("fopen", "through_proc(), b'r+'", "stream"),
        *each("open", "b'/dev/fd/%d' % fd, os.O_RDONLY", "descriptor"),
    ],
    "close": [
        "call('close', fd)",
        "call('close', fd), reuse_number()",
        "call('close_range', fd, fd, 0), reuse_number()",
        "nothing('closefrom', fd), reuse_number()",
        *each("close_range", "fd, fd, 4"),  # CLOSE_RANGE_CLOEXEC
        "call('dup2', source, fd) == fd",
        "call('dup3', source, fd, 0) == fd",
    ],
    "stdio and aio": [
        *each("fdopen", "fd, b'r+'", "stream"),
        "stream('fdopen', fd, b'r+'), call('fclose', own.streams.pop()), reuse_number()",
        "stream('fdopen', os.dup(fd), b'r+'), stream('freopen', 0, b'r+', own.streams.pop())",
        *each("backtrace_symbols_fd", "packed('P', 16), 1, fd", "nothing"),
        *each("dprintf", "fd, b'%d', 42"),
        *each("__dprintf_chk", "fd, 1, b'%d', 42"),
        *each("vdprintf", "fd, DATA, no_arguments()"),
        *each("__vdprintf_chk", "fd, 1, DATA, no_arguments()"),
        *each("aio_write aio_write64 lio_listio lio_listio64", "True", "asynchronous"),
        *each("aio_read aio_read64", "False", "asynchronous"),
    ],
    "child": each("fork _Fork vfork posix_spawn posix_spawnp system popen", "", "child"),
}

LOOKS_BY_DESCRIPTOR = {
    "read": [
        *each("pread pread64", "fd, out, 4, 9"),
        *each("__pread_chk __pread64_chk", "fd, out, 4, 9, 256"),
        *each("preadv preadv64", "fd, INTO_OUT, 1, 9"),
        *each("readahead posix_fadvise posix_fadvise64 sync_file_range", "fd, 0, 4096, 0"),
        *each("fsync fdatasync", "fd"),
    ],
    "fstat": [
        *each("fstat fstat64", "fd, about", "status"),
        *each("__fxstat __fxstat64", "0, fd, about", "status"),
        *each("fstatat fstatat64", "fd, b'', about, EMPTY_PATH", "status"),
        *each("statx", "fd, b'', EMPTY_PATH, 0x7FF, about", "status"),
        *each("fgetxattr", "fd, b'user.note', out, 256"),
        *each("flistxattr", "fd, out, 256"),
        *each("fstatfs fstatfs64 fstatvfs fstatvfs64", "fd, about"),
    ],
}

CHANGES_BY_NAME = {
    "open": [
        *each("open open64 __open_2 __open64_2", "PATH, os.O_RDWR", "descriptor"),
        *each("openat openat64 __openat_2 __openat64_2", "CWD, PATH, os.O_RDWR", "descriptor"),
        *each("open", "PATH, os.O_RDONLY", "descriptor"),
        *each("open", "PATH, os.O_RDWR | os.O_CREAT | os.O_NONBLOCK, 0o600", "descriptor"),
        *each("shm_open", "b'table', os.O_RDWR, 0", "descriptor"),
        *each("fopen fopen64", "PATH, b'r+'", "stream"),
        *each("freopen freopen64", "PATH, b'r+', stream('fopen', THIRD, b'r') or own.streams.pop()", "stream"),
    ],
    "truncate": [
        *each("truncate truncate64", "PATH, 7"),
        *each("creat creat64", "PATH, 0o600", "descriptor"),
        *each("open", "PATH, os.O_RDWR | os.O_TRUNC", "descriptor"),
        *each("fopen", "PATH, b'w'", "stream"),
    ],
    "chmod and chown": [
        *each("chmod lchmod", "PATH, 0o604"),
        *each("fchmodat", "CWD, PATH, 0o604, 0"),
        *each("chown lchown", "PATH, -1, GROUP"),
        *each("fchownat", "CWD, PATH, -1, GROUP, NO_FOLLOW"),
    ],
    "times and attributes": [
        *each("utime", "PATH, WHOLE_SECONDS"),
        *each("utimes lutimes", "PATH, TIMES"),
        *each("futimesat", "CWD, PATH, TIMES"),
        *each("utimensat", "CWD, PATH, TIMES, 0"),
        *each("setxattr lsetxattr", "PATH, b'user.note', DATA, 4, 0"),
        *each("removexattr lremovexattr", "PATH, b'user.note'"),
    ],
    "link and unlink": [
        *each("link", "PATH, NEW"),
        *each("linkat", "CWD, PATH, CWD, NEW, 0"),
        *each("unlink remove", "PATH"),
        *each("unlinkat", "CWD, PATH, 0"),
        *each("shm_unlink", "b'table'"),
    ],
    "relative": [
        "os.chdir(FOLDER), descriptor('open', b'table', os.O_RDWR), os.chdir('/')",
        "os.chdir(FOLDER), call('chmod', b'table', 0o604), os.chdir('/')",
        "descriptor('openat', (at := os.open(FOLDER, os.O_PATH)), b'table', os.O_RDWR), os.close(at)",
        "call('fchmodat', (at := os.open(FOLDER, os.O_PATH)), b'table', 0o604, 0), os.close(at)",
        "call('renameat', (at := os.open(FOLDER, os.O_PATH)), b'other', at, b'table'), os.close(at)",
    ],
    "rename": [
        *each("rename", "PATH, NEW"),
        *each("rename", "OTHER, PATH"),
        "call('rename', OTHER, PATH), call('rename', THIRD, PATH)",
        *each("renameat", "CWD, OTHER, CWD, PATH"),
        *each("renameat2", "CWD, PATH, CWD, NEW, 1"),  # RENAME_NOREPLACE
        *each("renameat2", "CWD, OTHER, CWD, PATH, 2"),  # RENAME_EXCHANGE
    ],
}

LOOKS_BY_NAME = {
    "stat": [
        *each("stat stat64 lstat lstat64", "PATH, about", "status"),
        *each("__xstat __xstat64 __lxstat __lxstat64", "0, PATH, about", "status"),
        *each("fstatat fstatat64", "CWD, PATH, about, NO_FOLLOW", "status"),
        *each("__fxstatat __fxstatat64", "0, CWD, PATH, about, NO_FOLLOW", "status"),
        *each("statx", "CWD, PATH, NO_FOLLOW, 0x7FF, about", "status"),
        *each("statfs statfs64 statvfs statvfs64", "PATH, about"),
    ],
    "look up": [
        *each("access eaccess euidaccess", "PATH, os.W_OK"),
        *each("faccessat", "CWD, PATH, os.W_OK, 0"),
        *each("getxattr lgetxattr", "PATH, b'user.note', out, 256"),
        *each("listxattr llistxattr", "PATH, out, 256"),
        *each("readlink __readlink_chk", "PATH, out, 256, 256"),
        *each("readlinkat __readlinkat_chk", "CWD, PATH, out, 256, 256"),
        *each("realpath canonicalize_file_name", "PATH, 0", "text"),
        *each("__realpath_chk", "PATH, packed('4096x'), 4096", "text"),
        "listing()",  # opendir and readdir
    ],
    "take the name": [
        *each("open", "PATH, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600", "descriptor"),
        *each("mkdir mkfifo", "PATH, 0o700"),
        *each("symlink link", "OTHER, PATH"),
    ],
}


def race_all(box, start, by, calls, must_wait):
    if start == "ftruncate" or not must_wait:
        selection.full_only()
    if lacking := [name for name in re.findall(r"(?<!packed)\('(\w+)'", str(calls)) if not hasattr(sandbox.libc, name)]:
        raise Missing(f"needs a glibc that has {lacking[0]}")
    referee = Referee(box, start, by, calls)
    for code in calls:
        # Past its last look, a mover can no longer refuse.
        at_exchange, at_switch = (referee.race(code, point) for point in (BEFORE_EXCHANGE, BEFORE_SWITCH))
        assert at_exchange.moved and at_switch.moved, f"{code} kept the file from moving"
        assert at_exchange.waited or not must_wait, f"{code} did not wait for the move"
        if by == "process" and not selection.is_plain:
            referee.race(code, DURING_COPY)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("kind", CHANGES_BY_DESCRIPTOR | LOOKS_BY_DESCRIPTOR)
def test_another_threads_call_on_the_descriptor_comes_before_or_after(box, kind, start):
    calls = (CHANGES_BY_DESCRIPTOR | LOOKS_BY_DESCRIPTOR)[kind]
    race_all(box, start, "thread", calls, kind in CHANGES_BY_DESCRIPTOR)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("kind", CHANGES_BY_NAME | LOOKS_BY_NAME)
def test_another_processs_call_on_the_name_comes_before_or_after(box, kind, start):
    race_all(box, start, "process", (CHANGES_BY_NAME | LOOKS_BY_NAME)[kind], kind in CHANGES_BY_NAME)


@pytest.mark.parametrize("start", STARTS)
def test_another_threads_call_on_the_name_comes_before_or_after(box, start):
    race_all(box, start, "thread", [calls[0] for calls in CHANGES_BY_NAME.values()], True)


@pytest.mark.full
@pytest.mark.parametrize(
    "by, code",
    [
        ("thread", "call('write', fd, DATA, 4)"),
        ("thread", "descriptor('dup', fd)"),
        ("thread", "descriptor('open', PATH, os.O_RDWR)"),
        ("thread", "call('close', fd), reuse_number()"),
        ("thread", "child('fork')"),
        ("process", "descriptor('open', PATH, os.O_RDWR)"),
        ("process", "call('chmod', PATH, 0o604)"),
        ("process", "call('link', PATH, NEW)"),
        ("process", "call('rename', OTHER, PATH), call('rename', THIRD, PATH)"),
    ],
    ids=["write", "dup", "own open", "close and open", "fork", "open", "chmod", "link", "two renames"],
)
def test_a_call_may_come_before_any_system_call_of_a_move(box, by, code):
    race_at_every_point(box, "mmap", by, code)


def test_an_ftruncate_that_moves_its_file_does_not_also_size_the_next_file_with_that_number(box):
    race_at_every_point(box, "ftruncate", "thread", "call('close', fd), reuse_number()")


def race_at_every_point(box, start, by, code):
    referee = Referee(box, start, by, [code])
    every_point = (referee.race(code, point) for point in itertools.count())
    rounds = list(itertools.takewhile(lambda result: result.was_held, every_point))
    assert any(result.waited and result.moved for result in rounds)
