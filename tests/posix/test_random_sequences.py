"""Random calls from three processes get the same answers with the library as on a large native /dev/shm."""

import errno
import fcntl
import os
import random
import stat
from dataclasses import dataclass
from os import O_APPEND, O_CLOEXEC, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDONLY, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY

import pytest
from harness import MIB, PROGRAMS, sandbox, selection
from harness.box import AMPLE, SHM, backing_of

BAD_NAMES = [
    "",
    "/",
    ".",
    "..",
    "/..",
    "ucx_shm_posix_none/x",
    "ucx_shm_posix_a/",
    *("ucx_shm_posix_" + "x" * n for n in (251, 252, 5000)),
]
SMALL_SIZES = [0, 1, 4095, 4096, 70_001, 2 * MIB, -1]
FOLDERS = ["set", "set/deep"]


@dataclass
class World:
    names: list
    shm: str = "64m"
    listed: str = ""
    # Sizes that are only announced. What is allocated always fits, or a file that cannot move would rightly fail.
    sparse_sizes: tuple = (5 * MIB + 3,)
    has_folders: bool = False
    has_shm_open: bool = True
    # The calls that must each be seen to move a file.
    moved_by: tuple = ()
    spills: bool = True
    # No call may make a link or start a keeper. A file that has lost its last name may still move.
    is_ordinary: bool = False


KNOWN, UNLISTED = (
    ["ucx_shm_posix_a", "ucx_shm_posix_b", "/ucx_shm_posix_c", "mpich_shm_d"],
    ["frames", "/table.bin", "torch_a.npz", "4711"],
)
SIZED_FIRST, TOO_LARGE = ["psm_a", "/psm_b", "PostgreSQL.1", "torch_c"], (25 * MIB + 3, 40 * MIB, 100 * MIB)
MAPPINGS = "swap_through_mapping", "keep_mapping"
WORLDS = {
    "known names": World(KNOWN),
    "ample": World(KNOWN[:2] + UNLISTED[:2], shm=AMPLE, spills=False),
    "sized first": World(SIZED_FIRST, sparse_sizes=TOO_LARGE, moved_by=("ftruncate",)),
    "overflowing": World(UNLISTED, sparse_sizes=TOO_LARGE, moved_by=("ftruncate", "mmap")),
    "ordinary files": World(
        ["a", "b", "c.npy", "set/d"], sparse_sizes=TOO_LARGE, has_folders=True, has_shm_open=False, is_ordinary=True
    ),
    "everything": World(["a", "b", "set/c", "set/d", "set/deep/e"], listed="**", has_folders=True),
}


class Script:
    """Its choices depend only on the seed and on earlier answers."""

    def __init__(self, box, world, env, seed):
        self.random, self.world = random.Random(seed), world
        users = [1001, 1001, 1002] if sandbox.IS_REAL_ROOT else [None] * 3
        self.peers = [box.peer(env, user=user, cwd="/dev/shm") for user in users]
        self.opened, self.places = {peer: [] for peer in self.peers}, set()
        self.moved_by, self.succeeded, self.planned = set(), set(), self.calls()
        self.addresses = {peer: peer.listen() for peer in self.peers}
        for peer in self.peers:
            peer.evaluate(f"exec(open('{PROGRAMS}/peer_extras.py').read(), globals())")

    def path(self, names):
        return "/dev/shm/" + self.random.choice(names)

    def calls_on_descriptors(self, fds, fd=None):
        pick = self.random.choice
        fd, at, data = fd or pick(fds or [99]), pick([*SMALL_SIZES, *self.world.sparse_sizes]), self.random.randbytes(8)
        other, lock = pick(fds or [99]), pick([fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK])
        return [
            *[("close", fd)] * (1 + 2 * len(fds)),
            *[("ftruncate", fd, at), ("lseek", fd, at, pick([os.SEEK_SET, os.SEEK_CUR]))] * 2,
            ("posix_fallocate", fd, pick(SMALL_SIZES), pick(SMALL_SIZES)),
            ("fchmod", fd, pick([0o600, 0o666, 0o644, 0o400, 0])),
            ("write", fd, data),
            ("pwrite", fd, data, at),
            ("writev", fd, [data[:3], data[3:]]),
            (pick(["copy_file_range", "send_range"]), other, fd, 16),
            ("read", fd, 16),
            ("pread", fd, 16, at),
            ("fstat", fd),
            ("flock", fd, pick([fcntl.LOCK_SH, fcntl.LOCK_EX, fcntl.LOCK_UN])),
            ("try_record_lock", fd, pick([fcntl.F_SETLK, fcntl.F_OFD_SETLK]), lock),
            ("get_inheritable", fd),
            ("evaluate", f"status_flags({fd}) & {os.O_ACCMODE | O_APPEND}"),
            ("set_blocking", fd, pick([True, False])),
            ("get_blocking", fd),
            *[("swap_through_mapping", fd, max(at, 0), data)] * 2,
            ("keep_mapping", fd),
            ("swap_through_kept_mapping", data),
            ("dup", fd),
            *[("dup2", fd, other, pick([True, False]))] * bool(fds),
            ("fork_holder",),
            *[("write_from_child", fd, data)] * 3,
            ("send", fd, pick(self.peers)),
        ]

    def calls_on_names(self):
        pick, names = self.random.choice, self.world.names
        name = pick(BAD_NAMES if self.random.random() < 0.05 else names)
        path, known = "/dev/shm/" + name, self.path(names)
        flags = pick([O_RDWR] * 3 + [O_RDONLY, O_WRONLY]) | pick([0, O_CREAT, O_CREAT, O_CREAT | O_EXCL])
        flags |= pick([0] * 5 + [O_TRUNC, O_APPEND, O_CLOEXEC, O_NOFOLLOW])
        mode = pick([0o600, 0o666, 0o666, 0o644, 0o400, 0])
        calls = [
            *[("shm_open", name, flags, mode)] * 3 * self.world.has_shm_open,
            *[("c", "open", path.encode(), flags, mode)] * 3,
            ("shm_unlink", name),
            ("unlink", path),
            ("rename", path, known),
            ("link", known, self.path(names)),
            ("umask", pick([0, 0, 0o022, 0o077])),
            (pick(["stat", "lstat"]), known),
            ("listing", self.path(["", *FOLDERS])),
            (pick(["readlink", "real_path"]), known),
            ("access", known, pick([os.R_OK, os.W_OK])),
            ("chmod", known, mode),
            ("truncate", known, pick(SMALL_SIZES)),
            ("set_time", known, self.random.randrange(10**9)),
        ]
        return calls + self.world.has_folders * [
            *[("mkdir", self.path(FOLDERS), pick([0o777, 0o777, 0o755, 0o700]))] * 2,
            ("rmdir", self.path(FOLDERS)),
            ("chmod", self.path(FOLDERS), pick([0o777, 0o777, 0o1777, 0o700])),
            ("chdir", self.path(["", *FOLDERS])),
            ("c", "open", os.path.basename(known).encode(), flags, mode),
        ]

    def life_of_a_new_file(self, peer):
        """It is made, used at random, sized and mapped. By chance alone, few files would be free to move."""
        pick, name = self.random.choice, self.random.choice(self.world.names)
        for other in self.peers:  # Only its owner may remove it.
            yield other, ("unlink", f"/dev/shm/{name}")
        before, flags = set(self.opened[peer]), O_CREAT | O_RDWR | pick([0, O_EXCL, O_APPEND])
        ways = [("shm_open", name)] * self.world.has_shm_open + [("c", "open", f"/dev/shm/{name}".encode())]
        way = pick(["open", "mkstemp", "O_TMPFILE"]) if self.world.is_ordinary else "open"
        if way == "open":
            yield peer, (*pick(ways), flags, pick([0o600, 0o666]))
        else:
            yield peer, ("make_draft",) if way == "mkstemp" else ("c", "open", b"/dev/shm", O_TMPFILE | O_RDWR, 0o600)
        for fd in set(self.opened[peer]) - before:
            size = pick(self.world.sparse_sizes)
            steps = [pick([("ftruncate", fd, size), ("pwrite", fd, b".", size - 1)]), ("keep_mapping", fd)]
            if self.world.is_ordinary:
                steps.insert(pick([0, 1]), ("overallocate", fd))
            if way != "open":
                steps.append(("publish_draft" if way == "mkstemp" else "link_descriptor", fd, f"/dev/shm/{name}"))
            for call in *steps, ("read", fd, 16):
                for _ in range(self.random.randrange(4)):
                    if fd in self.opened[peer]:
                        yield peer, pick(self.calls_on_descriptors(self.opened[peer], fd))
                if fd in self.opened[peer]:
                    yield peer, call

    def calls(self):
        while True:
            peer = self.random.choice(self.peers)
            if self.random.random() < 0.03:
                yield from self.life_of_a_new_file(peer)
            yield peer, self.random.choice(self.calls_on_descriptors(self.opened[peer]) + self.calls_on_names())

    def step(self):
        peer, (call, *arguments) = next(self.planned)
        try:
            answer = self.perform(peer, call, *arguments)
        except ChildProcessError:
            raise
        except OSError as error:
            answer = errno.errorcode[error.errno]
        return self.peers.index(peer), call, [each for each in arguments if each not in self.peers], answer

    def perform(self, peer, call, *arguments):
        if call == "send":
            fd, receiver = arguments
            peer.send_fd(self.addresses[receiver], fd)
            self.opened[receiver].append(receiver.receive_fd())
            return self.opened[receiver][-1]
        if call == "link" and peer.lstat(arguments[0]).st_uid != peer.geteuid():
            return "left out: fs.protected_hardlinks lets only its owner link a symbolic link"
        may_move = call in ("ftruncate", "posix_fallocate", *MAPPINGS) and arguments[0] in self.opened[peer]
        before = backing_of(peer.where(arguments[0])) if may_move else None
        answer = getattr(peer, call)(*arguments)
        if before == "native" != backing_of(peer.where(arguments[0])):
            self.moved_by.add("mmap" if call in MAPPINGS else call)
        self.succeeded.add(call)
        if call in ("shm_open", "c", "dup", "make_draft"):
            self.opened[peer].append(answer)
        elif call == "close":
            self.opened[peer].remove(arguments[0])
        elif call in ("ftruncate", "write"):
            self.places.add(backing_of(peer.where(arguments[0])))
        elif call.endswith("stat") and stat.S_ISDIR(answer.st_mode):
            return answer.st_mode  # A folder's size counts the library's hidden entries.
        elif call.endswith("stat"):
            # A move leaves out pages of zeros.
            blocks = None if self.world.moved_by or self.world.is_ordinary else answer.st_blocks
            return answer.st_size, answer.st_mode, answer.st_nlink, answer.st_uid, answer.st_gid, blocks
        return answer


def made_by_the_library():
    return [path for path in SHM.rglob("*") if path.is_symlink() or path.name.startswith(".shmspill")]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
def test_random_sequences_match_a_native_shm(box, world, seed):
    if seed > 0:
        selection.full_only()
    box.shm(AMPLE)
    native = Script(box, world, {}, seed)
    expected = [native.step() for _ in range(selection.count(plain=1700, full=2500))]
    for backing in "memfd", "tmpfs":
        box.shm(world.shm)
        script = Script(box, world, {**box.backing(backing), "SHMSPILL_NAMES": world.listed}, seed)
        for at, step in enumerate(expected):
            assert script.step() == step, f"{backing}, step {at}, after {expected[max(at - 8, 0) : at]}"
            assert not (world.is_ordinary and made_by_the_library()), f"{backing}, step {at}: {step}"
        if world.is_ordinary:
            assert script.succeeded >= {"publish_draft", "link_descriptor", "overallocate", "rename", *MAPPINGS}
            assert box.keepers() == []
        else:
            assert any(place.startswith(backing) for place in script.places) == world.spills, script.places
        assert script.moved_by >= set(world.moved_by)
