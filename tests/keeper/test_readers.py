"""Reading another container's names costs nothing that grows with each pass, or with each reader."""

import os

from harness.box import PRELOAD, SHM, eventually

EVERYTHING = {**PRELOAD, "SHMSPILL_NAMES": "**"}


def read_all(reader, names):
    assert reader.evaluate(f"[contents(name).decode() for name in {names}]") == names


def inodes():
    space = os.statvfs(SHM)
    return space.f_files - space.f_ffree


def test_reading_them_again_starts_no_more_keepers(box):
    names = [str(number) for number in range(600)]
    box.peer(EVERYTHING).make_many(names)
    reader = box.peer_in_other_container(EVERYTHING)
    reader.evaluate("(limits := __import__('resource')).setrlimit(limits.RLIMIT_NOFILE, (256, 256))")
    after_each_pass = []
    for _ in range(5):
        read_all(reader, names)
        after_each_pass.append((len(box.keepers()), len(box.held()), inodes()))
    # No one keeper of the reader's could hold them all.
    assert after_each_pass[0][0] > 2 and len(set(after_each_pass)) == 1, after_each_pass


def test_readers_that_have_ended_leave_no_entries(box):
    """After each reader come more names than one step of a sweep looks at."""
    producer, names = box.peer(EVERYTHING), [str(number) for number in range(100)]
    producer.make_many(names)
    before, newer = inodes(), []
    for turn in range(4):
        reader = box.peer_in_other_container(EVERYTHING)
        read_all(reader, names)
        assert inodes() > before + len(newer) + len(names)
        reader.exit()
        for number in range(300):
            newer.append(SHM / f"newer-{turn}-{number}")
            newer[-1].touch()
    # The last one's may wait for the next keeper's start.
    assert eventually(lambda: inodes() < before + len(newer) + 2 * len(names), 5), inodes() - before - len(newer)
    for path in newer:
        path.unlink()
    for name in names:
        producer.shm_unlink(name)
    box.assert_nothing_remains()
