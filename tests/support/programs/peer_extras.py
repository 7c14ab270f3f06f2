"""More calls for peer.py, for the random sequences."""

import contextlib
import ctypes
import fcntl
import itertools
import mmap
import os
import struct

children, kept, drafts, numbers = [], [], {}, itertools.count()


def try_record_lock(fd, command, kind):
    fcntl.fcntl(fd, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, 0, 1, 0))


def send_range(source, target, size):
    return os.sendfile(target, source, None, size)


def keep_mapping(fd):
    """Maps the whole file, shared and writable. Python keeps a duplicate of the descriptor with it."""
    if os.fstat(fd).st_size > 0:
        kept.append(mmap.mmap(fd, 0))


def swap_through_kept_mapping(data):
    """Uses the oldest mapping, and lets it go."""
    if not kept:
        return None
    with kept.pop(0) as mapping:
        if min(mapping.size(), len(mapping)) < len(data):
            return None
        before, mapping[: len(data)] = mapping[: len(data)], data
    return before


def fork_holder():
    """A child that keeps every descriptor until it is told to write through one."""
    orders, feed = (fcntl.fcntl(end, fcntl.F_DUPFD, 500) for end in pipe_ends())
    if not (pid := os.fork()):
        fd, data = struct.unpack("i8s", os.read(orders, 12))
        try:
            os.write(fd, data)
        except OSError as error:
            os._exit(error.errno)
        os._exit(0)
    os.close(orders)
    children.append((pid, feed))


def pipe_ends():
    for end in os.pipe():
        yield end
        os.close(end)


def write_from_child(fd, data):
    if not children:
        return None
    pid, feed = children.pop(0)
    os.write(feed, struct.pack("i8s", fd, data))
    os.close(feed)
    return os.waitpid(pid, 0)[1]


def listing(path):
    with os.scandir(path) as entries:
        return sorted((each.name, each.is_symlink(), each.is_dir(follow_symlinks=False)) for each in entries)


def real_path(path):
    return os.path.realpath(path, strict=True)


def set_time(path, seconds):
    os.utime(path, (seconds, seconds), follow_symlinks=False)
    return os.lstat(path).st_mtime


def make_draft():
    """By mkstemp. It is renamed at once, since a random name would differ between two runs."""
    template = ctypes.create_string_buffer(b"/dev/shm/draft-XXXXXX")
    fd = ctypes.CDLL(None).mkstemp(template)
    drafts[fd] = f"/dev/shm/draft-{os.geteuid()}-{fd}-{next(numbers)}"
    os.rename(template.value, drafts[fd])
    return fd


def publish_draft(fd, path):
    os.rename(drafts.pop(fd), path)


def link_descriptor(fd, path):
    """With a folder's descriptor Python calls linkat, and follows the link."""
    root = os.open("/", os.O_PATH)
    try:
        os.link(f"/proc/self/fd/{fd}", path, src_dir_fd=root)
    finally:
        os.close(root)


def overallocate(fd):
    """Asks for more than a small /dev/shm has, and gives it back, so that it ends alike on a large one."""
    size = os.fstat(fd).st_size
    with contextlib.suppress(OSError):
        os.posix_fallocate(fd, size, 65 << 20)
    os.ftruncate(fd, size)
