"""The C programs of the POSIX, host and differential tests, under musl."""

import os
import re

import pytest
from harness import musl
from harness.box import PRELOAD, SHM, TINY

HOST = [
    *("fork_among_threads", "vfork_child", "cancel", "signal_handler", "close_all", "small_stack"),
    *("keep_errno", "bad_arguments", "leave_no_trace", "broken_stderr", "main_thread_gone"),
]
DESCRIPTORS = [
    *("move", "handler_sizes", "handler_replaces", "handler_jumps", "handler_writes_during_move"),
    *("thread_writes_during_move", "cancel_blocked", "vfork_closes", "number_reused_unseen", "high_numbers"),
    "print_many_arguments",
]
on_both_backings = pytest.mark.parametrize("backing", ["memfd", "tmpfs"])


@pytest.fixture(scope="module", params=musl.VERSIONS)
def libc(request):
    return musl.release(request.param)


@pytest.fixture(scope="module")
def newest():
    return musl.release(musl.VERSIONS[-1])


def everything(box, backing):
    return {**box.backing(backing), "SHMSPILL_NAMES": "**"}


@on_both_backings
def test_every_call_sees_a_file(box, libc, backing):
    program = libc.build("looks_like_a_file.c")
    native, spilled = box.ok(program, "native"), box.ok(program, "spilled", env=everything(box, backing))
    assert native.stdout.count("OK") >= 9 and (spilled.stdout, spilled.stderr) == (native.stdout, "")
    box.assert_nothing_remains()


@on_both_backings
def test_every_mode_of_fopen_and_freopen_does_what_it_natively_does(box, libc, backing):
    command = libc.build("stream_modes.c"), SHM / "file"
    native, done = box.ok(*command), box.ok(*command, env={**everything(box, backing), "SHMSPILL_LOG": "info"})
    assert done.stdout.splitlines() == native.stdout.splitlines() and done.stderr.count("spilled to") > 50
    box.assert_nothing_remains()


@pytest.mark.parametrize("scenario", HOST)
def test_host_scenario(box, newest, scenario):
    box.shm(TINY)
    assert box.ok(newest.build("host.c"), scenario, env={**PRELOAD, "SHMSPILL_LOG": "debug"}).stdout == "OK\n"


@pytest.mark.parametrize("scenario", DESCRIPTORS)
def test_descriptor_scenario(box, newest, scenario):
    assert box.ok(newest.build("descriptor_hooks.c"), scenario, env=PRELOAD).stdout == "OK\n"


def effects(box, *command, **options):
    """For each call: the function, and all that it did."""
    done = box.ok(*command, **options)
    assert done.stderr == ""
    return [(name, rest) for name, _, rest in (line.split(" ", 2) for line in done.stdout.splitlines())]


@pytest.mark.parametrize("room", ["some", "none"])
def test_every_call_outside_dev_shm_is_musls(box, libc, room):
    outside = box.folder(size="1m")
    box.peer(box.backing("tmpfs")).make("ucx_shm_posix_kept", b"kept")
    if room == "none":
        # Only the page that the program's set-up writes is left.
        (outside / "filler").write_bytes(bytes(box.free(outside) - 4096))
    command = libc.build("every_call.c"), f"../..{outside}/", outside, "", (SHM / "ucx_shm_posix_kept").readlink()
    before, native = os.listdir(SHM), effects(box, *command, cwd=SHM)
    assert len(native) > 100 and dict(native)["write"].startswith("7 " if room == "some" else "-1 errno=28 ")
    for setting in {}, {"SHMSPILL_NAMES": "**"}:
        preloaded = effects(box, *command, cwd=SHM, env={**PRELOAD, **setting, "SHMSPILL_LOG": "info"})
        for (name, alone), (_, effect) in zip(native, preloaded, strict=True):
            # Where musl succeeds and leaves something in errno, the caller's own EDOM is as good.
            assert effect in (alone, re.sub(r"^(\d+) errno=\d+", r"\1 errno=33", alone)), f"{name}\n{alone}\n{effect}"
        assert os.listdir(SHM) == before
