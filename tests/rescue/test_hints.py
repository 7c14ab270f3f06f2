"""When a file cannot be rescued, one line gives a setting. Each test follows it on a next run."""

import errno
import resource
import sys
import uuid
from os import O_ACCMODE, O_CREAT, O_RDONLY, O_RDWR, O_WRONLY

import pytest
from harness import MIB, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.moves import place
from harness.rescue import printed_settings

SIZE = 90 * MIB
NAMES = {
    "pid": lambda peer: f"frames_{peer.getpid()}",
    "port": lambda peer: f"{29500 + peer.getpid()}-cpushm_0",
    "random letters": lambda peer: uuid.uuid4().hex,
}


def by_shm_open(peer, name):
    return peer.make(name)


def by_open(peer, name):
    return peer.open(SHM / name, O_CREAT | O_RDWR)


def by_mkstemp(peer, name):
    return peer.mkstemp(f"{SHM}/{name}XXXXXX")[0]


def in_a_subfolder(peer, name):
    (SHM / name).mkdir()
    return by_open(peer, f"{name}/data")


def as_a_known_segment(peer, name):
    return peer.make(f"psm_{name}")


def share_then_size(box, env, make=by_shm_open, name=NAMES["pid"]):
    """Returns the job's process, and the error of its allocation."""
    peer = box.peer(env)
    fd = make(peer, name(peer))
    box.peer(env).open(f"/proc/{peer.getpid()}/fd/{fd}", O_RDONLY)
    return peer, peer.errno_of("posix_fallocate", fd, 0, SIZE)


def assert_the_hint_works(box, size, env, *job):
    box.shm(size)
    peer, error = share_then_size(box, env, *job)
    assert error == errno.ENOSPC
    box.shm(size)
    peer, error = share_then_size(box, {**env, **printed_settings(peer.stderr())}, *job)
    assert error == 0 and peer.stderr() == ""


@pytest.mark.parametrize(
    "make, name",
    [*((by_shm_open, name) for name in NAMES), (by_open, "pid"), (by_mkstemp, "port"), (in_a_subfolder, "pid")],
)
def test_a_file_that_is_shared_before_it_is_sized(box, make, name):
    assert_the_hint_works(box, "64m", PRELOAD, make, NAMES[name])


@pytest.mark.parametrize("make", [by_shm_open, by_open, as_a_known_segment])
def test_the_same_where_the_free_space_looked_ample(box, make):
    assert_the_hint_works(box, "80m", {**PRELOAD, "SHMSPILL_MIN_FREE": "70m"}, make)


def test_a_segment_that_is_shared_first_where_the_user_called_shm_ample(box):
    env = {**PRELOAD, "SHMSPILL_MIN_FREE": "70m"}
    assert_the_hint_works(box, "80m", env, lambda peer, name: peer.make(f"ucx_shm_posix_{name}"))


def test_a_small_segment_of_a_program_that_sizes_first_which_grows_after_it_is_mapped(box):
    def grow(env):
        box.shm("64m")
        peer = box.peer(env)
        peer.map_in(fd := peer.make(f"psm_{uuid.uuid4().hex[:8]}", size=4096))
        return peer.errno_of("posix_fallocate", fd, 0, SIZE), peer.stderr()

    error, said = grow(PRELOAD)
    assert error == errno.ENOSPC and grow({**PRELOAD, **printed_settings(said)}) == (0, "")


def test_a_file_that_is_shared_before_anybody_maps_it(box):
    def share_then_map(env):
        box.shm("64m")
        peer = box.peer(env)
        peer.ftruncate(fd := by_open(peer, name := NAMES["pid"](peer)), SIZE)
        by_open(box.peer(env), name)
        return peer, peer.map_in(fd)

    peer, mapping = share_then_map(PRELOAD)
    with pytest.raises(ChildProcessError, match="ended with -7"):
        peer.touch_all(mapping)
    peer, mapping = share_then_map({**PRELOAD, **printed_settings(peer.stderr())})
    peer.touch_all(mapping)
    assert peer.stderr() == ""


def test_a_descriptor_that_is_inherited(box):
    def allocate(env):
        box.shm("64m")
        return box.run("sh", "-c", f'exec 3<>/dev/shm/frames_$$; exec "$0" -c "{code}"', sys.executable, env=env)

    code = f"import os; os.posix_fallocate(3, 0, {SIZE})"
    done = allocate(PRELOAD)
    assert done.returncode != 0 and "No space left on device" in done.stderr
    done = allocate({**PRELOAD, **printed_settings(done.stderr)})
    assert (done.returncode, done.stderr) == (0, "")


def test_a_descriptor_that_was_opened_past_the_hooks_gets_no_setting(box):
    def allocate(env):
        box.shm("64m")
        peer = box.peer({**PRELOAD, **env})
        # A lookup in glibc itself passes over the library.
        fd = peer.evaluate("ctypes.CDLL('libc.so.6').open(b'/dev/shm/frames', os.O_CREAT | os.O_RDWR, 0o600)")
        return peer.errno_of("posix_fallocate", fd, 0, SIZE), warnings(peer.stderr())

    for env in {}, {"SHMSPILL_NAMES": "**", "SHMSPILL_MODE": "always"}:
        error, (line,) = allocate(env)
        assert error == errno.ENOSPC and "no setting can help" in line and "SHMSPILL_" not in line


def test_the_hint_keeps_the_users_globs(box):
    peer, _ = share_then_size(box, {**PRELOAD, "SHMSPILL_NAMES": "cache/*, !keep_*"})
    assert printed_settings(peer.stderr()) == {"SHMSPILL_NAMES": "cache/*,!keep_*,frames_*"}


def test_an_excluded_name(box):
    def allocate(env):
        peer = box.peer({**PRELOAD, **env})
        return peer.errno_of("posix_fallocate", peer.make(NAMES["pid"](peer)), 0, SIZE), peer.stderr()

    error, hint = allocate({"SHMSPILL_NAMES": "!frames_*"})
    assert error == errno.ENOSPC and "drop its exclusion from SHMSPILL_NAMES" in hint
    assert allocate({}) == (0, "")


def test_a_creator_without_the_library(box):
    everything = {**PRELOAD, "SHMSPILL_NAMES": "**"}

    def allocate(creators_env):
        box.shm("64m")
        box.peer(creators_env).make("frames")
        peer = box.peer(everything)
        return peer.errno_of("posix_fallocate", peer.shm_open("frames"), 0, SIZE), peer.stderr()

    error, hint = allocate({})
    assert error == errno.ENOSPC and "give the process that makes it the same LD_PRELOAD" in hint
    assert allocate(everything) == (0, "")


def test_a_system_without_memfd(box):
    def allocate(env):
        peer = box.peer({**PRELOAD, **env}, (supplies.build("refuse.c"), "memfd_create", errno.EPERM))
        return peer.errno_of("posix_fallocate", peer.make(NAMES["pid"](peer)), 0, SIZE), warnings(peer.stderr())

    error, (hint,) = allocate({})
    assert error == errno.ENOSPC and hint.endswith("put it in SHMSPILL_DIR and set SHMSPILL_NAMES='frames_*'")
    assert allocate({"SHMSPILL_DIR": box.folder(), "SHMSPILL_NAMES": "frames_*"}) == (0, [])


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
@pytest.mark.parametrize("when", ["at creation", "at sizing", "at sizing, with threads"])
def test_the_descriptor_limit_is_named_and_room_never_advised(box, when, backing):
    env, refusals = box.backing(backing), 0
    for spare in range(1, 20):
        peer = box.peer(env)
        if "threads" in when:
            peer.evaluate("__import__('threading').Thread(target=time.sleep, args=[1000]).start()")
        resource.prlimit(peer.getpid(), resource.RLIMIT_NOFILE, (256, 256))
        in_use = len(peer.listdir("/proc/self/fd")) - 1
        peer.evaluate(f"[os.dup(0) for _ in range({256 - in_use - spare})]")
        fd = peer.shm_open(f"{'ucx_shm_posix' if when == 'at creation' else 'frames'}_{spare}", O_CREAT | O_WRONLY)
        error = peer.errno_of("posix_fallocate", fd, 0, SIZE)
        assert peer.status_flags(fd) & O_ACCMODE == O_WRONLY
        if error == 0:
            break
        (hint,) = warnings(peer.stderr())
        assert error == errno.ENOSPC and hint.endswith("too many open files. Raise the limit (ulimit -n)")
        refusals += 1
    assert place(peer, fd) == backing
    # Only making a file in a folder needs no descriptor to spare.
    assert refusals or (when, backing) == ("at creation", "tmpfs")
