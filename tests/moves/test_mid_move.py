"""What processes without the library, which pass no gate, do while a file moves. And openers, who meet its lease."""

import contextlib
import itertools
import os
import signal
from os import O_NONBLOCK, O_RDONLY, O_RDWR

import pytest
from harness import MIB
from harness.box import PRELOAD, SHM, eventually
from harness.moves import BEFORE_COPY, BEFORE_EXCHANGE, BEFORE_LEASE, TOO_LARGE, has_waiting_opener, held, place
from harness.races import racer

PATH = "/dev/shm/table"


def start(box):
    mover = box.peer()
    fd = mover.make("table")
    mover.write(fd, b"head")
    return mover, fd


def moving(mover, fd, point):
    return held(mover, point, "ftruncate", fd, TOO_LARGE)


@pytest.mark.parametrize(
    "point, env, flags, ending",
    [
        (BEFORE_COPY, PRELOAD, O_RDWR, "native"),
        (BEFORE_COPY, {}, O_RDWR, "native"),
        (BEFORE_EXCHANGE, PRELOAD, O_RDWR, "memfd"),
        (BEFORE_EXCHANGE, PRELOAD, O_RDONLY, "memfd"),
    ],
    ids=["early", "early, not preloaded", "late", "late, read-only"],
)
def test_an_opener_waits_and_gets_the_same_memory(box, point, env, flags, ending):
    (mover, fd), opener = start(box), box.peer(env)
    opener.getpid()
    with moving(mover, fd, point):
        opener.ask("open", PATH, flags)
        assert eventually(lambda: has_waiting_opener(mover, fd))
    mover.answer()
    theirs = opener.answer()
    mover.write(fd, b", tail")
    assert opener.read(theirs, 10) == b"head, tail"
    assert place(mover, fd) == place(opener, theirs)
    assert place(mover, fd) == ending


@pytest.mark.parametrize("child", [None, "fork"], ids=["a move", "a refused move"])
def test_no_opener_at_any_system_call_brings_the_mover_sigio(box, child):
    """Just after each of its two leases is granted, an opener brings a SIGURG, which programs ignore by default."""
    mover, leases_met, urgent = racer(box), 0, 0
    mover.make_many(["ucx_shm_posix_bystander"])
    # Blocked signals stay pending, where they can be seen.
    mover.evaluate("signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()) and None")
    for point in itertools.count():
        mover.prepare("ftruncate")
        if child:
            mover.child(child, 20)
        with held(mover, point, "start_move") as was_held, contextlib.suppress(FileNotFoundError):
            try:
                os.close(os.open(PATH, O_RDONLY | O_NONBLOCK))
            except BlockingIOError:
                leases_met += 1
        assert mover.answer() is None
        urgent += mover.evaluate("bool(signal.sigtimedwait([signal.SIGURG], 0))")
        assert mover.evaluate("signal.sigpending()") <= {signal.SIGCHLD}, f"at system call {point}"
        mover.use_everything()
        mover.clear()
        if not was_held:
            break
    # A refusal may come before any lease is taken.
    assert leases_met or child
    assert urgent <= 2


def test_an_opener_that_comes_just_before_the_lease_stops_the_move(box):
    mover, fd = start(box)
    with moving(mover, fd, BEFORE_LEASE):
        theirs = os.open(PATH, O_RDWR)
    mover.answer()
    mover.write(fd, b", tail")
    assert place(mover, fd) == "native" and os.read(theirs, 10) == b"head, tail"


def test_what_was_done_just_before_the_lease_moves_too(box):
    mover, fd = start(box)
    with moving(mover, fd, BEFORE_LEASE):
        with open(PATH, "r+b") as visitor:
            visitor.seek(TOO_LARGE - MIB)
            visitor.write(b"visited")
        os.rename(PATH, SHM / "renamed")
    mover.answer()
    assert place(mover, fd) == "memfd" and mover.pread(fd, 7, TOO_LARGE - MIB) == b"visited"
    assert box.peer().contents("renamed") == b"head" and not os.path.lexists(PATH)


@pytest.mark.parametrize("point", [BEFORE_COPY, BEFORE_EXCHANGE], ids=["early", "late"])
@pytest.mark.parametrize("change", ["unlink", "rename", "replace"])
def test_a_name_that_goes_mid_move_does_not_come_back(box, point, change):
    mover, fd = start(box)
    with moving(mover, fd, point):
        os.rename(PATH, SHM / "renamed") if change == "rename" else os.unlink(PATH)
        if change == "replace":
            (SHM / "table").write_bytes(b"another file")
    mover.answer()
    mover.write(fd, b", tail")
    expected = {"unlink": {}, "rename": {"renamed": b"head, tail"}, "replace": {"table": b"another file"}}[change]
    reader = box.peer()
    assert {path.name: reader.contents(path.name) for path in SHM.glob("[!.]*")} == expected
    assert mover.pread(fd, 10, 0) == b"head, tail" and mover.fstat(fd).st_size == TOO_LARGE
    for name in expected:
        reader.shm_unlink(name)
    box.assert_nothing_remains()


@pytest.mark.parametrize("point", [BEFORE_COPY, BEFORE_EXCHANGE], ids=["early", "late"])
def test_a_second_name_or_a_mode_that_comes_mid_move_is_kept(box, point):
    mover, fd = start(box)
    with moving(mover, fd, point):
        os.link(PATH, SHM / "alias")
        os.chmod(PATH, 0o640)
    mover.answer()
    mover.write(fd, b", tail")
    assert box.peer().contents("alias") == b"head, tail" and mover.fstat(fd).st_mode == 0o100640
