"""A process that is stopped, at whichever system call, holds up only the name that it was changing."""

import itertools

import pytest
from harness.moves import TOO_LARGE, calls_of, held, place
from harness.segments import produce

PATH = "/dev/shm/scratch"
CHANGES = {
    "unlink": ("unlink", PATH),
    "shm_unlink": ("shm_unlink", "scratch"),
    "rename": ("rename", PATH, PATH + "2"),
    "link": ("link", PATH, PATH + "2"),
    "chmod": ("chmod", PATH, 0o640),
    "chown": ("chown", PATH, 0, 0),
    "utime": ("utime", PATH),
    "truncate": ("truncate", PATH, 1),
    "a move": None,
}


def sleeps(peer, function, *arguments):
    return sum("sleep" in call for call in calls_of(peer, function, *arguments))


def stopped_everywhere(stranger, change):
    """Gives the number of each system call of the change, while the stranger stands before it."""
    for point in itertools.count():
        fd = stranger.make("scratch")
        with held(stranger, point, *(CHANGES[change] or ("ftruncate", fd, TOO_LARGE))) as was_held:
            yield point
        stranger.answer()
        stranger.close(fd)
        for name in "scratch", "scratch2":
            stranger.errno_of("shm_unlink", name)
        if not was_held:
            assert point > 1
            return


@pytest.mark.parametrize("change", CHANGES)
def test_another_name_moves(box, change):
    stranger, producer = box.peer(), box.peer()
    produce(producer, "memfd", "bystander")
    for point in stopped_everywhere(stranger, change):
        fd = producer.make("frames", size=TOO_LARGE)
        assert place(producer, fd) == "memfd", f"at system call {point}: {producer.stderr()}"
        producer.close(fd)
        producer.shm_unlink("frames")


def test_another_name_is_opened_and_changed_without_waiting_for_a_stopped_mover(box):
    mover, other = box.peer(), box.peer()
    produce(mover, "memfd", "bystander")
    work = (
        "os.close(shm_open('log')), os.chmod('/dev/shm/log', 0o640), os.truncate('/dev/shm/log', 0), shm_unlink('log')"
    )
    for point in stopped_everywhere(mover, "a move"):
        other.close(other.make("log"))
        assert sleeps(other, "evaluate", work) == 0, f"at system call {point}"
