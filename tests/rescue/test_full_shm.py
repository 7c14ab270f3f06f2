"""A write that finds /dev/shm full fails, and one line gives the narrowest setting. Each test follows it."""

import errno
from os import O_CREAT, O_RDWR, O_TMPFILE, O_WRONLY

import pytest
from harness import MIB, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.moves import place
from harness.rescue import printed_settings


@pytest.mark.parametrize(
    "call", ["write", "pwrite", "writev", "sendfile", "splice", "copy_file_range", "fallocate", "fwrite"]
)
def test_each_way_of_filling_a_file(box, call):
    def fill(env):
        box.shm("64m")
        return box.run(supplies.build("overfill.c"), call, SHM / "shard_0", env=env)

    native, done = fill({}), fill(PRELOAD)
    assert "No space left on device" in native.stderr and done.returncode == native.returncode != 0
    assert done.stderr.splitlines() == [*warnings(done.stderr), native.stderr.strip()]
    assert box.leftovers() == [SHM / "shard_0"] and not (SHM / "shard_0").is_symlink()
    assert printed_settings(done.stderr) == {"SHMSPILL_NAMES": "shard_*"}
    done = fill({**PRELOAD, **printed_settings(done.stderr)})
    assert (done.returncode, done.stderr) == (0, "")


def named(*names):
    """The file has the first name on the first run, and the last on the next."""

    def make(peer, run):
        (path := SHM / names[-run]).parent.mkdir(parents=True, exist_ok=True)
        return peer.open(path, O_CREAT | O_WRONLY, 0o644)

    return make


def in_a_temporary_folder(peer, run):
    return peer.open(peer.evaluate("__import__('tempfile').mkdtemp('', '', '/dev/shm')") + "/part", O_CREAT | O_WRONLY)


def in_a_private_folder(peer, run):
    (SHM / "proxy_cache").mkdir(0o700)
    return named("proxy_cache/0/1f", "proxy_cache/7/2c")(peer, run)


# The glob, and a name that it must leave alone.
FILES = {
    "a fixed name": (named("checkpoint"), "checkpoint", "checkpoints"),
    "a number": (named("frames_12", "frames_345"), "frames_*", "notes"),
    "a folder": (named("cache/a/b", "cache/c"), "cache/**", "notes/a"),
    "a numbered folder": (named("ckpt-500/a", "ckpt-1000/b"), "ckpt-*/**", "notes/a"),
    "a private folder": (in_a_private_folder, "proxy_cache/**", "notes/a"),
    "mkstemp": (lambda peer, run: peer.mkstemp("/dev/shm/XXXXXX")[0], "??????", "notes"),
    "mkdtemp": (in_a_temporary_folder, "????????/**", "notes/a"),
    "shm_open": (lambda peer, run: peer.make(f"frames_{run}"), "frames_*", "notes"),
    "no name": (lambda peer, run: peer.open(SHM, O_TMPFILE | O_RDWR, 0o600), "#[0-9]*", "notes"),
}


def overfill(box, env, make, run):
    """Returns the process, and the error of a write to a /dev/shm that has just become full."""
    box.shm("1m")
    peer = box.peer({**PRELOAD, **env})
    fd = make(peer, run)
    peer.write(fd, bytes(MIB))
    return peer, peer.errno_of("write", fd, b"more")


@pytest.mark.parametrize("file", FILES)
def test_the_glob_fits_the_next_run_and_little_else(box, file):
    make, glob, bystander = FILES[file]
    peer, error = overfill(box, {}, make, 0)
    listed = printed_settings(peer.stderr())
    assert error == errno.ENOSPC and listed == {"SHMSPILL_NAMES": glob}
    peer, error = overfill(box, listed, make, 1)
    assert error == 0 and peer.stderr() == ""
    assert place(peer, named(bystander)(peer, 0)) == "native"


@pytest.mark.parametrize(
    "name", ["it's", "a,b", "!not", "[a]", "a*b", " padded ", "two\nlines", "$(x)", "é", "x" * 255]
)
def test_the_glob_works_whatever_the_name_holds(box, name):
    peer, error = overfill(box, {}, named(name), 0)
    assert error == errno.ENOSPC and len(peer.stderr().splitlines()) == 1
    peer, error = overfill(box, printed_settings(peer.stderr()), named(name), 1)
    assert error == 0 and peer.stderr() == ""


def test_the_users_globs_are_kept(box):
    peer, _ = overfill(box, {"SHMSPILL_NAMES": "cache/**, !keep_*"}, named("checkpoint"), 0)
    assert printed_settings(peer.stderr()) == {"SHMSPILL_NAMES": "cache/**,!keep_*,checkpoint"}


def test_the_setting_works_where_shm_had_looked_ample(box):
    env = {"SHMSPILL_MIN_FREE": "512k"}
    peer, error = overfill(box, env, named("checkpoint"), 0)
    assert error == errno.ENOSPC
    peer, error = overfill(box, {**env, **printed_settings(peer.stderr())}, named("checkpoint"), 1)
    assert error == 0 and peer.stderr() == ""


def test_a_process_says_it_once(box):
    box.fill()
    peer = box.peer()
    for name in "first", "first", "second":
        assert peer.errno_of("write", named(name)(peer, 0), b"more") == errno.ENOSPC
    assert len(warnings(peer.stderr())) == 1


def test_another_full_file_system_gets_no_line(box):
    peer, folder = box.peer(), box.folder(size="1m")
    box.fill(folder)
    for path in folder / "checkpoint", "/dev/full":
        assert peer.errno_of("write", peer.open(path, O_CREAT | O_WRONLY), b"more") == errno.ENOSPC
    assert peer.stderr() == ""
