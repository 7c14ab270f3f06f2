"""More calls for peer.py: sets a file up to be moved, makes any call of glibc's on it, and describes what came of it."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import time
import types

FOLDER, PATH, OTHER, THIRD, NEW = (b"/dev/shm/" + name for name in (b"", b"table", b"other", b"third", b"new"))
SIZE, LONG_AGO, CWD, EMPTY_PATH, NO_FOLLOW = 100 << 20, 1_000_000_000, -100, 0x1000, 0x100
# A user namespace has only one group.
GROUP = int(open("/proc/self/gid_map").read().split()[2] != "1")

glibc = ctypes.CDLL(None, use_errno=True)
out, about = ctypes.create_string_buffer(256), ctypes.create_string_buffer(256)
own = types.SimpleNamespace(descriptors=[], streams=[], mappings=[], children=[], sent=0)
fd = source = -1


def equip(library, program):
    own.library, own.program = ctypes.CDLL(library), program.encode()
    own.pipe, own.sockets, own.line = os.pipe(), socket.socketpair(), socket.socketpair()
    own.line[1].set_inheritable(True)
    own.letters = os.open(program, os.O_RDONLY)


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def start_thread(orders, answers):
    """It uses copies of the pipes with low numbers, out of the way of closefrom."""
    reader, writer = open(os.dup(orders), "rb"), open(os.dup(answers), "wb", buffering=0)

    def serve():
        while True:
            code = pickle.load(reader)
            ctypes.memset(out, 0, len(out))
            writer.write(pickle.dumps((attempt(eval, code, globals()), out.raw.rstrip(b"\0"))))

    def serve_or_die():
        try:
            serve()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    thread = threading.Thread(target=serve_or_die, daemon=True)
    thread.start()
    return thread.native_id


# The words that the racing calls are written in.


def _call(result_type, failure, name, arguments):
    function = glibc[name]
    function.restype = result_type
    result = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result == failure:
        raise OSError(ctypes.get_errno(), name)
    return result


def call(name, *arguments):
    return _call(ctypes.c_int, -1, name, arguments)


def nothing(name, *arguments):
    _call(None, -1, name, arguments)


def descriptor(name, *arguments):
    own.descriptors.append(call(name, *arguments))


def stream(name, *arguments):
    own.streams.append(_call(ctypes.c_long, 0, name, arguments))


def mapping(name, *arguments):
    own.mappings.append((_call(ctypes.c_long, -1, name, arguments), arguments[1]))


def text(name, *arguments):
    return ctypes.string_at(_call(ctypes.c_long, 0, name, arguments))


def status(name, *arguments):
    """The mode, the number of names and the size that the call has put into `about`."""
    call(name, *arguments)
    layouts = {"statx": "16xI8xH10xQ", "x86_64": "16xQI20xq", "aarch64": "16xII24xq"}
    return struct.unpack_from(layouts.get(name) or layouts[os.uname().machine], about)


def packed(layout, *values):
    return ctypes.create_string_buffer(struct.pack(layout, *values))


def address(buffer):
    return ctypes.addressof(buffer)


def no_arguments():
    """A va_list that is never read."""
    return ctypes.create_string_buffer(32)


DATA = ctypes.create_string_buffer(b"data")
FROM_DATA, INTO_OUT = packed("PN", address(DATA), 4), packed("PN", address(out), 4)
TIMES, WHOLE_SECONDS = packed("4q", 5000, 0, 6000, 0), packed("2q", 5000, 6000)


def whole_file():
    return packed("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def through_proc():
    return b"/proc/self/fd/%d" % fd


def full_pipe():
    os.write(own.pipe[1], b"data")
    return own.pipe[0]


def asynchronous(name, is_write):
    request = packed("iii4xPN200x", fd, is_write, 0, address(DATA if is_write else out), 4)
    requests = packed("P", address(request))
    call(name, *((0, requests, 1, 0) if name.startswith("lio") else (request,)))
    call("aio_suspend", requests, 1, 0)
    return call("aio_return", request)


def send(name):
    rights = packed("Niii4x", socket.CMSG_LEN(4), socket.SOL_SOCKET, socket.SCM_RIGHTS, fd)
    message = packed("PIPNPNi12x", 0, 0, address(FROM_DATA), 1, address(rights), socket.CMSG_SPACE(4), 0)
    call(name, own.sockets[0].fileno(), message, *((1, 0) if name == "sendmmsg" else (0,)))
    own.sent += 1


def child(name, number=None):
    """It waits for `use_everything`, and then writes through the descriptor that it has inherited."""
    own.children.append(own.library.start(name.encode(), own.program, fd, number or fd, own.line[1].fileno()))


def reuse_number():
    """Opens another file under the number that has just been closed. The library may be borrowing it."""
    while (opened := os.open(OTHER, os.O_RDWR)) != fd:
        os.close(opened)
        time.sleep(0.001)


def listing():
    return sorted((entry.name, entry.is_symlink()) for entry in os.scandir(FOLDER) if b"bystander" not in entry.name)


# The steps of a round.


def prepare(start, name=PATH, data=b"0123456789abcdef", size=SIZE):
    global fd, source
    for path in OTHER, THIRD:
        with open(path, "wb") as file:
            file.write(path)
    source, flags = os.open(OTHER, os.O_RDWR), os.O_CREAT | os.O_EXCL | os.O_RDWR
    fd = call("shm_open", os.path.basename(name), flags, 0o600)
    own.start, own.size = start, size
    own.descriptors += source, fd
    os.write(fd, data)
    if start == "mmap":
        os.pwrite(fd, b"\0", size - 1)
    os.lseek(fd, 4, os.SEEK_SET)
    os.set_inheritable(fd, True)
    os.fchmod(fd, 0o640)
    os.utime(fd, (LONG_AGO, LONG_AGO))
    return fd


def start_move():
    if own.start == "mmap":
        return attempt(mapping, "mmap", 0, own.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, fd, 0)
    return attempt(os.ftruncate, fd, own.size)


def fork_mover(*arguments):
    """The child prepares a file and stops. Then it moves it, signs it through a mapping, and stops again."""
    if pid := os.fork():
        assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
        return pid
    try:
        prepare(*arguments)
        os.kill(os.getpid(), signal.SIGSTOP)
        failure = start_move()
        os.write(1, b"")  # A tracer takes this for the end of the move.
        if not failure:
            mmap.mmap(fd, 0)[-4:] = b"done"
            os.kill(os.getpid(), signal.SIGSTOP)
    finally:
        os._exit(1)


def has_moved():
    """Only the kernel is sure to say that a name is a link."""
    readlinkat = {"x86_64": 267, "aarch64": 78}[os.uname().machine]
    is_link = attempt(call, "syscall", readlinkat, CWD, PATH, about, 1) == 1
    return is_link or attempt(os.readlink, f"/proc/self/fd/{fd}").startswith("/memfd:")


def _locks(path):
    with open(path, "r+b") as file:
        record = struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_OFD_GETLK, whole_file().raw[:32]))
        return record, attempt(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def locks():
    return attempt(_locks, PATH)


def _describe(number):
    found = os.fstat(number)
    metadata = oct(found.st_mode), found.st_nlink, found.st_gid, found.st_size, os.listxattr(number)
    return *metadata, found.st_mtime if found.st_mtime <= LONG_AGO else "recent"


def _state(number):
    flags = fcntl.fcntl(number, fcntl.F_GETFL) & ~os.O_NOFOLLOW, os.get_inheritable(number)
    return *_describe(number), *flags, fcntl.fcntl(number, fcntl.F_GETSIG), os.lseek(number, 0, os.SEEK_CUR)


def use_everything():
    """Writes through all that this process has of the files, so that one which has the wrong file or offset shows."""
    for _ in range(own.sent):
        own.descriptors += socket.recv_fds(own.sockets[1], 4, 1)[1]
    seen = [attempt(_state, number) for number in own.descriptors]
    for pid in own.children:
        own.line[0].send(b".")
        seen.append(own.line[0].recv(1))
        if pid:
            os.waitpid(pid, 0)
    own.sent, own.children = 0, []
    seen += [attempt(os.write, number, b"<%d>" % at) for at, number in enumerate(own.descriptors)]
    for each in own.streams:
        seen += attempt(call, "fputs", b"stream", each), attempt(call, "fflush", each)
    for at, (start, _) in enumerate(sorted(own.mappings, key=lambda each: each[1])):
        # Past the end of the file this fails, where a store would be a SIGBUS.
        seen.append(attempt(call, "pread", own.letters, start + 60 + at, 1, 1 + at))
    return seen + [attempt(_state, number) for number in own.descriptors]


def _contents(path):
    with open(path, "rb", buffering=0) as file:
        end = max(os.fstat(file.fileno()).st_size - 64, 0)
        return _describe(file.fileno()), file.read(128).rstrip(b"\0"), os.pread(file.fileno(), 64, end).lstrip(b"\0")


def files():
    return {path.decode(): attempt(_contents, path) for path in (PATH, OTHER, THIRD, NEW)}


def clear():
    for each in own.streams:
        attempt(call, "fclose", each)
    for number in own.descriptors:
        attempt(os.close, number)
    for each in own.mappings:
        call("munmap", *each)
    own.descriptors, own.streams, own.mappings = [], [], []
    for path in PATH, OTHER, THIRD, NEW:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
