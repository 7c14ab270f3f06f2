"""Dead links are removed only under the lock on /dev/shm."""

import errno
import fcntl
import os
import signal

from harness import COMMAND
from harness.box import SHM, eventually


def test_a_dead_link_stays_while_somebody_else_has_the_lock(box):
    peer, holder = box.peer(), box.peer({})
    peer.make("ucx_shm_posix_a")
    os.kill(box.keepers()[0], signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    holder.flock(folder := holder.open("/dev/shm", os.O_RDONLY), fcntl.LOCK_EX)

    assert peer.errno_of("make", "ucx_shm_posix_a") == errno.EAGAIN and "keeps /dev/shm locked" in peer.stderr()
    assert "cannot lock /dev/shm" in box.fails(COMMAND, "clean")
    peer.make("ucx_shm_posix_b")
    assert (SHM / "ucx_shm_posix_a").is_symlink() and (SHM / "ucx_shm_posix_b").is_symlink()

    holder.close(folder)
    peer.make("ucx_shm_posix_a", b"new")
    assert peer.contents("ucx_shm_posix_a") == b"new"
