"""The mount that a name was reached through decides what may be done to its file."""

import errno
import os
import sys

import pytest
from harness import sandbox
from harness.box import BACKINGS, PRELOAD, SHM, warnings
from harness.segments import env_for, name_for, produce

READ_ONLY = "mount --bind /dev/shm /dev/shm; mount -o remount,bind,ro,nosuid,nodev,noexec /dev/shm"
REMOUNT = f'{READ_ONLY}; exec "$@"'
VIEWS = {
    "another container": ("unshare", "-pfn", "--mount-proc", "--kill-child", "sh", "-ec", REMOUNT, "sh"),
    "another mount namespace": ("unshare", "-m", "sh", "-ec", REMOUNT, "sh"),
    "a second mount": (),
}
# `p` is the path. `fd` is open for reading, `ref` has O_PATH, and `at` is the folder, in which `p` is `n`.
OPENS = [f"os.open(p, os.{flags})" for flags in ("O_WRONLY", "O_RDWR", "O_TRUNC", "O_RDWR | os.O_TRUNC")]
BY_PATH = [
    *OPENS,
    "os.open(p, os.O_WRONLY | os.O_CREAT | os.O_APPEND)",
    "os.open(n, os.O_RDWR, dir_fd=at)",
    "c('creat', p, 0o600)",
    *(f"stream('fopen', p, b'{mode}')" for mode in ("w", "a", "r+")),
    "stream('freopen', p, b'w', stream('fopen', b'/dev/null', b'r'))",
    "os.truncate(p, 0)",
    "os.chmod(p, 0o600)",
    "os.chmod(n, 0o600, dir_fd=at)",
    "os.chown(p, 0, 0)",
    "os.chown(n, 0, 0, dir_fd=at)",
    "os.utime(p, (1, 1))",
    *(f"c('{call}', p, None)" for call in ("utime", "utimes")),
    "c('futimesat', at, n, None)",
    "os.setxattr(p, 'user.a', b'1')",
    "os.removexattr(p, 'user.a')",
    *(f"c('{call}', p, os.W_OK)" for call in ("access", "eaccess", "euidaccess")),
    "c('faccessat', at, n, os.W_OK, 0)",
]
BY_LAST_PART = [
    "c('lchmod', p, 0o600)",
    "os.lchown(p, 0, 0)",
    "c('lutimes', p, None)",
    "os.utime(p, (1, 1), follow_symlinks=False)",
    "os.setxattr(p, 'user.a', b'1', follow_symlinks=False)",
    "os.removexattr(p, 'user.a', follow_symlinks=False)",
    "os.unlink(p)",
    "os.rename(p, p + b'2')",
    "os.link(p, p + b'2')",
]
BY_SHM_NAME = ["shm_open(n)", "shm_open(n, os.O_RDWR | os.O_CREAT | os.O_TRUNC)", "shm_unlink(n)"]
BY_DESCRIPTOR = [
    "os.fchmod(fd, 0o600)",
    "os.fchmod(os.dup(fd), 0o600)",
    "os.fchown(fd, 0, 0)",
    "c('futimens', fd, None)",
    "c('futimes', fd, None)",
    "c('futimesat', fd, None, None)",
    "os.setxattr(fd, 'user.a', b'1')",
    "os.removexattr(fd, 'user.a')",
    *(f"c('fchownat', {each}, b'', 0, 0, 0x1000)" for each in ("fd", "ref")),
    *(f"c('utimensat', {each}, b'', None, 0x1000)" for each in ("fd", "ref")),
    "stream('freopen', None, b'r+', stream('fopen', p, b'r'))",
    *(
        call.replace("(p,", f"('{folder}/%d' % {each},")
        for call in (
            "os.open(p, os.O_RDWR | os.O_TRUNC)",
            "os.truncate(p, 0)",
            "os.chmod(p, 0o600)",
            "os.utime(p, None)",
        )
        for folder, each in (("/proc/self/fd", "fd"), ("/proc/self/fd", "ref"), ("/dev/fd", "fd"))
    ),
]
PRELUDE = """
def stream(function, *arguments):
    getattr(libc, function).restype = ctypes.c_void_p
    if opened := getattr(libc, function)(*arguments):
        return ctypes.c_void_p(opened)
    raise OSError(ctypes.get_errno(), function)

p = {path!r}
folder, n = os.path.split(p)
fd, ref, at = os.open(p, os.O_RDONLY), os.open(p, os.O_PATH), os.open(folder, os.O_RDONLY)
"""
SPELLINGS = [
    (view, spelling)
    for view in VIEWS
    for spelling in ("its name", "a link beside it", "a link from outside")
    # The kernel would follow that link into the other container's /proc.
    if (view, spelling) != ("another container", "a link from outside")
]
CASES = [(view, spelling, by) for by in ("path", "descriptor", "inherited descriptor") for view, spelling in SPELLINGS]
# Starts the visitor anew, with the two descriptors open.
INHERIT = """
import os, sys
for number, flags in (100, os.O_RDONLY), (101, os.O_PATH):
    os.dup2(os.open(sys.argv[1], flags), number)
os.execvp(sys.argv[2], sys.argv[2:])
"""


def not_refused(box, where, view, spelling, calls, inherits):
    """The calls that did not fail with EROFS, and what they gave."""
    env, name, folder = env_for(box, where), name_for(where), SHM
    producer = box.peer(env)
    fd = produce(producer, where, name)
    (SHM / "current").symlink_to(name)
    if view == "a second mount":
        (folder := box.tmp / f"view-{where}").mkdir()
        sandbox.mount(SHM, folder, flags=sandbox.BIND)
        kept = sandbox.NO_SUID | sandbox.NO_DEV | sandbox.NO_EXEC
        sandbox.mount("", folder, flags=sandbox.REMOUNT | sandbox.BIND | sandbox.READ_ONLY | kept)
    (outside := box.tmp / f"link-{where}").symlink_to(folder / name)
    path = {"its name": folder / name, "a link beside it": folder / "current", "a link from outside": outside}[spelling]
    launcher = (sys.executable, "-c", INHERIT, path) if inherits else ()
    visitor = box.peer(env, VIEWS[view] + launcher, privileged=True)
    visitor.evaluate(f"exec({PRELUDE.format(path=bytes(path))!r}, globals())")
    if inherits:
        visitor.evaluate("globals().update(fd=100, ref=101)")

    def state():
        about = producer.fstat(fd)
        return about.st_size, about.st_mode, about.st_mtime_ns, about.st_nlink, producer.listxattr(fd)

    before = state()
    answers = {call: visitor.errno_of("evaluate", f"({call}) and None") for call in calls}
    wrong = {call: errno.errorcode.get(code, "done") for call, code in answers.items() if code != errno.EROFS}
    return wrong | ({} if state() == before else {"the file": "changed"})


@pytest.mark.parametrize("view, spelling, by", CASES)
@pytest.mark.parametrize("backing", BACKINGS)
def test_nothing_is_changed_through_it(box, backing, view, spelling, by):
    calls = BY_PATH if by == "path" else BY_DESCRIPTOR
    if (by, spelling) == ("path", "its name"):
        calls = calls + BY_LAST_PART + BY_SHM_NAME * (view != "a second mount")
    inherits = by == "inherited descriptor"
    assert not_refused(box, "native", view, spelling, calls, inherits) == {}
    assert not (wrong := not_refused(box, backing, view, spelling, calls, inherits)), str(wrong)


@pytest.mark.parametrize(
    "mounts, flags",
    [("true", "O_RDONLY"), (f"{READ_ONLY}; {READ_ONLY.replace(',ro,', ',rw,')}", "O_RDONLY"), (READ_ONLY, "O_RDWR")],
    ids=["no read-only mount", "one that is covered", "a descriptor that can be written"],
)
@pytest.mark.parametrize("where", ["native", "memfd", "tmpfs"])
def test_an_inherited_descriptor_from_a_writable_mount_can_change_its_file(box, where, mounts, flags):
    env, name = env_for(box, where), name_for(where)
    producer = box.peer(env)
    fd = produce(producer, where, name)
    opens = f"exec 9{'<' if flags == 'O_RDONLY' else '<>'}{SHM / name}"
    visitor = box.peer(env, ("unshare", "-m", "sh", "-ec", f'{opens}; {mounts}; exec "$@"', "sh"), privileged=True)
    visitor.fchmod(9, 0o604)
    assert producer.fstat(fd).st_mode & 0o777 == 0o604


def test_a_number_that_was_read_only_is_not_so_for_the_next_file(box):
    produce(box.peer(), "memfd")
    visitor = box.peer(PRELOAD, VIEWS["another mount namespace"], privileged=True)
    fd = visitor.shm_open("frames", os.O_RDONLY)
    assert visitor.errno_of("fchmod", fd, 0o600) == errno.EROFS
    visitor.c("syscall", {"x86_64": 3, "aarch64": 57}[os.uname().machine], fd)
    assert visitor.memfd_create("own") == fd and visitor.errno_of("fchmod", fd, 0o600) == 0


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_a_consumer_there_keeps_the_name_alive_or_is_told_at_once(box, backing):
    env = box.backing(backing)
    producer = box.peer_in_other_container(env)
    produce(producer, backing)
    consumer = box.peer(env, VIEWS["another container"], privileged=True)
    fd = consumer.shm_open("frames", os.O_RDONLY)
    consumer.shm_open("frames", os.O_RDONLY)
    said = warnings(consumer.stderr())
    producer.exit()
    producer = box.peer_in_other_container(env)
    producer.pwrite(producer.shm_open("frames", os.O_CREAT | os.O_RDWR), b"again", 0)
    is_one_memory = consumer.pread(fd, 5, 0) == b"again"
    assert len(said) == (not is_one_memory) and all("mount /dev/shm writable" in line for line in said), said
