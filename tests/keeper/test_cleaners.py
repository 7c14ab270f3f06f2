"""A cleaner of old files, which runs without the library, takes only the names that are old."""

import os
import time

import pytest
from harness import MIB
from harness.box import SHM, backing_of, eventually

OLD = "-mmin", "+30"
CLEANERS = {
    "every entry": ("-mindepth", 1, *OLD, "-delete"),
    "all but folders": ("!", "-type", "d", *OLD, "-delete"),
    "whole folders": ("-mindepth", 1, "-maxdepth", 1, *OLD, "-exec", "rm", "-r", "{}", "+"),
}


def let_an_hour_pass():
    then = time.time() - 3600
    for path in SHM.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
@pytest.mark.parametrize("cleaner", CLEANERS.values(), ids=CLEANERS)
def test_a_newer_name_outlasts_the_cleaning_of_older_ones(box, backing, cleaner):
    env = box.backing(backing)

    def make(name):
        creator = box.peer(env)
        assert backing_of(creator.where(creator.make(name, name.encode(), 100 * MIB))) == backing
        creator.exit()

    make("first")
    for old, new in ("first", "second"), ("second", "third"):
        let_an_hour_pass()
        make(new)
        box.run("find", SHM, *cleaner)  # It fails to remove an old folder that is not empty.
        assert not (SHM / old).is_symlink()
        # Once the old name's memory is free, the keeper has seen what the cleaner did.
        assert eventually(lambda: len(box.held()) <= 1)
        for peer in box.peer(env), box.peer_in_other_container(env):
            assert peer.contents(new) == new.encode() and peer.stderr() == ""
            peer.exit()


def test_a_name_that_is_kept_for_an_ended_container_outlasts_it_too(box):
    consumer, producer = box.peer_in_other_container(), box.peer_in_other_container()
    consumer.make("ucx_shm_posix_old")
    let_an_hour_pass()
    producer.make("ucx_shm_posix_new", b"new")
    assert consumer.contents("ucx_shm_posix_new") == b"new"
    producer.exit()
    box.run("find", SHM, *CLEANERS["every entry"])
    assert not (SHM / "ucx_shm_posix_old").is_symlink() and eventually(lambda: len(box.held()) <= 1)
    assert box.peer().contents("ucx_shm_posix_new") == b"new"
