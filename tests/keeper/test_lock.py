"""Dead links are removed only under the lock on /dev/shm."""

import errno
import fcntl
import os
import signal

from harness import COMMAND
from harness.box import SHM, eventually


def test_a_dead_link_stays_while_somebody_else_has_the_lock(box):
    peer, holder = box.peer(), box.peer({})
    peer.make("vllm_a")
    os.kill(box.keepers()[0], signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    holder.flock(folder := holder.open("/dev/shm", os.O_RDONLY), fcntl.LOCK_EX)

    assert peer.errno_of("make", "vllm_a") == errno.EAGAIN and "keeps /dev/shm locked" in peer.stderr()
    assert "cannot lock /dev/shm" in box.fails(COMMAND, "clean")
    peer.make("vllm_b")
    assert (SHM / "vllm_a").is_symlink() and (SHM / "vllm_b").is_symlink()

    holder.close(folder)
    peer.make("vllm_a", b"new")
    assert peer.contents("vllm_a") == b"new"
