"""The one library serves programs that are linked to musl, with no setting."""

import re
import signal
from pathlib import Path

import pytest
from harness import COMMAND, LIBRARY, musl, stand_in, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.roots import ENTRYPOINT, Root, bind

EVERYTHING = {**PRELOAD, "SHMSPILL_NAMES": "**"}


@pytest.fixture(scope="module", params=musl.VERSIONS)
def libc(request):
    return musl.release(request.param)


@pytest.fixture(scope="module")
def program(libc):
    return libc.build("any_libc.c")


@pytest.fixture(scope="module")
def with_glibc():
    return supplies.build("any_libc.c")


def assert_runs_out_of_room(box, *command):
    done = box.run(*command)
    assert done.returncode == -signal.SIGBUS or re.search("No space left|== 4096|waitpid", done.stderr), done
    for path in SHM.iterdir():
        path.unlink()


def quietly(box, *command, env=PRELOAD):
    done = box.ok(*command, env=env)
    assert done.stderr == ""
    return done.stdout


def libc_of(pid):
    return "musl" if "linux-musl/libc.so" in Path(f"/proc/{pid}/maps").read_text() else "glibc"


@pytest.mark.parametrize(
    "way, name",
    [
        ("by_write", "ucx_shm_posix_a"),
        ("by_posix_fallocate", "PostgreSQL.1804289383"),
        *((way, "frames") for way in ("by_ftruncate", "by_posix_fallocate", "by_mapping", "by_mkstemp")),
    ],
)
def test_a_segment_is_rescued_and_outlives_its_creator(box, program, way, name):
    assert_runs_out_of_room(box, program, way, name)
    quietly(box, program, way, name)
    assert [libc_of(keeper) for keeper in box.keepers()] == ["musl"] and len(box.held()) == 1
    quietly(box, program, "consume", name)
    box.assert_nothing_remains()


@pytest.mark.parametrize("first", ["musl", "glibc"])
def test_both_libcs_share_segments_and_one_keeper(box, program, with_glibc, first):
    starter, other = (program, with_glibc) if first == "musl" else (with_glibc, program)
    quietly(box, starter, "by_ftruncate", "there")
    quietly(box, other, "by_ftruncate", "back")
    assert [libc_of(keeper) for keeper in box.keepers()] == [first] and len(box.held()) == 2
    quietly(box, other, "consume", "there")
    quietly(box, starter, "consume", "back")
    box.assert_nothing_remains()


def test_a_program_that_is_started_through_the_loader(box, libc, program):
    quietly(box, libc.loader, "--preload", LIBRARY, program, "by_ftruncate", env={})
    quietly(box, program, "consume")
    box.assert_nothing_remains()


@pytest.mark.parametrize("scenario", ["threads_around_a_move", "children_around_a_move", "old_names"])
def test_scenario_is_rescued(box, program, scenario):
    assert_runs_out_of_room(box, program, scenario)
    quietly(box, program, scenario)
    box.assert_nothing_remains()


@pytest.mark.parametrize("scenario", ["forked_holder", "spawned_holder", "sent_descriptor"])
def test_a_segment_that_somebody_else_holds_stays(box, program, scenario):
    (warning,) = warnings(box.ok(program, scenario, env=PRELOAD).stderr)
    assert "/dev/shm/frames" in warning


@pytest.mark.parametrize("name", ["turns", "ucx_shm_posix_turns"])
@pytest.mark.parametrize("env", [{}, PRELOAD, EVERYTHING], ids=["native", "no setting", "everything"])
def test_semaphores_keep_to_posix(box, program, env, name):
    """musl gives them no `sem.` prefix, so the name of one can be that of a known program's segment."""
    quietly(box, program, "semaphores", name, env=env)
    box.assert_nothing_remains()


@pytest.mark.parametrize("lack", stand_in.LACKS)
def test_without_a_usable_dev_shm(box, program, with_glibc, lack):
    stand_in.without_shm(box, lack)
    for scenario in "semaphores", "by_ftruncate":
        assert re.search("No such file|Read-only", box.fails(program, scenario))
        quietly(box, program, scenario)
    assert stand_in.names() == ["frames"]
    quietly(box, with_glibc, "check")
    quietly(box, program, "consume")
    assert stand_in.names() == []


def test_shmspill_run_gives_it_the_library(box, program):
    quietly(box, COMMAND, "run", program, "by_ftruncate", env={})
    quietly(box, COMMAND, "run", program, "consume", env={})
    box.assert_nothing_remains()


@pytest.fixture(scope="module")
def cat(libc):
    return libc.build(Path(__file__).parents[1] / "deploy/cat.c")


def test_the_entrypoint_gives_it_the_library(box, libc, program, cat):
    """The entrypoint tells the image's libc by its /bin/cat."""
    root = Root(box)
    for source, target in (libc.loader, libc.loader), (cat, Path("/bin/cat")), (program, Path("/job")):
        bind(source, root.path / target.relative_to("/"))
    assert_runs_out_of_room(box, *root.inside("/job", "by_ftruncate"))
    root.ok(ENTRYPOINT, "/job", "by_ftruncate")
    root.ok(ENTRYPOINT, "/job", "consume")
    box.assert_nothing_remains()


@pytest.fixture(scope="module")
def packaged():
    return supplies.packages() / "libshmspill-x86_64.so"


@pytest.mark.full
def test_the_packaged_library(box, program, packaged):
    """Another linker makes it, for an older glibc, so it has other imports and needs other libraries."""
    for scenario in "by_ftruncate", "consume", "semaphores", "old_names":
        quietly(box, program, scenario, env={"LD_PRELOAD": packaged})
    box.assert_nothing_remains()
