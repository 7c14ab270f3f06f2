"""Where no rescue is possible, one line names the true cause. A job that needs none hears nothing."""

import errno
import os

import pytest
from harness import MIB, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.moves import TOO_LARGE
from harness.system import with_own_tmpfs

USER = 1001
CREATIONS = {
    "shm_open": "make('frames')",
    "sem_open": "libc.sem_open(b'/lock', os.O_CREAT, 0o600, 1) or c('chdir', b'/dev/shm/missing')",
    "NCCL's mkstemp": "mkstemp('/dev/shm/nccl-XXXXXX')",
}


def assert_one_line(peer, words):
    lines = warnings(peer.stderr())
    assert len(lines) == 1 and words in lines[0], lines


@pytest.mark.parametrize("creation", CREATIONS)
def test_a_shm_that_the_user_may_not_write(box, creation):
    SHM.chmod(0o755)
    (SHM / "public").touch(0o644)
    (SHM / "private").touch(0o600)
    peer = box.peer(user=USER)
    answers = [peer.errno_of("shm_open", name, os.O_RDONLY) for name in ("public", "private", "missing")]
    assert answers == [0, errno.EACCES, errno.ENOENT] and peer.stderr() == ""
    for _ in range(2):
        assert peer.errno_of("evaluate", CREATIONS[creation])
    assert_one_line(peer, "may not write")


def test_another_users_name_is_not_blamed_on_the_folder(box):
    (SHM / "private").touch(0o600)
    peer = box.peer(user=USER)
    assert peer.errno_of("shm_open", "private", os.O_CREAT | os.O_RDWR) == errno.EACCES and peer.stderr() == ""


def assert_silent_until_it_does_not_fit(peer, words):
    for name in "small", "nccl-shm-send-small":
        fd = peer.make(name)
        peer.posix_fallocate(fd, 0, 4 * MIB)
        peer.touch_all(peer.map_in(fd))
    assert warnings(peer.stderr()) == []
    assert peer.errno_of("posix_fallocate", peer.make("frames"), 0, TOO_LARGE) == errno.ENOSPC
    assert_one_line(peer, words)


def test_a_hidden_proc(box):
    assert_silent_until_it_does_not_fit(
        box.peer(PRELOAD, with_own_tmpfs("/proc"), privileged=True), "/proc is not mounted"
    )


@pytest.fixture
def proot():
    return supplies.fetch("proot") / "usr"


def test_proot(box, proot):
    """With no option it keeps the root, binds nothing, and only traces its program."""
    env = {**PRELOAD, "LD_LIBRARY_PATH": proot / "lib/x86_64-linux-gnu", "PROOT_TMP_DIR": box.tmp}
    assert_silent_until_it_does_not_fit(box.peer(env, (proot / "bin/proot",)), "proot")
