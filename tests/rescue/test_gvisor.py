"""Debian's runsc. Its /dev/shm cannot be enlarged from inside, and its answers differ from Linux's."""

import re
import sys

import pytest
from harness import PROGRAMS, nccl, supplies
from harness.box import PRELOAD, warnings
from harness.gvisor import Gvisor
from harness.rescue import assert_rescued, printed_settings

NO_ROOM = "No space left on device|[Bb]us error"
RUN_CASE = sys.executable, "-S", PROGRAMS / "in_gvisor.py"
# Each way in which known programs create a segment and give it a sparse size: its name, and the call.
SPARSE_SEGMENTS = [
    "psm_ ftruncate",
    "/dev/shm/plasmaXXXXXX ftruncate",
    "/dev/shm/vader_segment.host.1. ftruncate",
    "mpich_shar_tmp write",
    "/dev/shm/Intel_MPI_XXXXXX write",
]


@pytest.fixture(scope="module")
def gvisor():
    return Gvisor()


@pytest.fixture(scope="module")
def python():
    return supplies.fetch("torch") / "bin/python"


def both_ways(box, gvisor, *command, said=()):
    output = assert_rescued(*(gvisor.run(box, *command, env=env) for env in ({}, PRELOAD)), NO_ROOM, said)
    assert output.endswith("OK\n"), output
    return output


def test_nccl(box, gvisor, release):
    nccl.assert_split(both_ways(box, gvisor, *release.command()))


def test_nccl_ranks_that_fit_together_all_stay(box, gvisor, release):
    done = gvisor.run(box, *release.command(6, 1), env={**PRELOAD, "SHMSPILL_LOG": "info"})
    assert done.returncode == 0 and nccl.places(done.stdout) == {"native": 6} and not warnings(done.stdout), done.stdout


def test_nccl_ranks_that_race_for_the_last_room_all_succeed(box, gvisor, release):
    nccl.assert_split(both_ways(box, gvisor, *release.command(12, 1)), total=12)


def test_dataloader(box, gvisor, python):
    """Only the default strategy: with `file_system`, torch_shm_manager aborts there however much room it has."""
    # With or without the library, OpenMP aborts on the processors that this gVisor describes.
    both_ways(
        box, gvisor, "env", "KMP_TOPOLOGY_METHOD=flat", python, PROGRAMS / "loader.py", "file_descriptor", "batches"
    )


def hand_over(name):
    """One process fills a SharedMemory, and the next reads it."""
    script = f'name=$("$@" create {name}) && "$@" read "$name" && echo OK'
    return "sh", "-c", script, "sh", sys.executable, "-S", PROGRAMS / "python_sharing.py"


def test_python_shared_memory(box, gvisor):
    both_ways(box, gvisor, *hand_over(""))


def test_a_segment_that_has_a_size_moves_with_its_bytes(box, gvisor):
    """A rank that loses the race for the last room has a size too, but no test can make it lose."""
    both_ways(box, gvisor, *RUN_CASE, "written_then_allocated")


def sparse(way, *mebibytes):
    return *RUN_CASE, "sparse", *way.split(), *mebibytes


@pytest.mark.parametrize("way", SPARSE_SEGMENTS)
@pytest.mark.parametrize("sizes", [[70], [25, 25, 25]], ids=["one", "three"])
def test_of_sparse_segments_only_the_one_that_does_not_fit_spills(box, gvisor, way, sizes):
    """gVisor reports a file's holes as allocated."""
    assert both_ways(box, gvisor, *sparse(way, *sizes)) == "1 spilled\nOK\n"


@pytest.mark.parametrize("way", SPARSE_SEGMENTS)
def test_sparse_segments_that_fit_together_stay(box, gvisor, way):
    assert gvisor.run(box, *sparse(way, 29, 29), env=PRELOAD).stdout == "0 spilled\nOK\n"


def test_a_chosen_name_cannot_move_and_gets_a_setting_that_works(box, gvisor):
    done = gvisor.run(box, *hand_over("frames"), env=PRELOAD)
    assert done.returncode != 0 and re.search(NO_ROOM, done.stdout), done.stdout
    done = gvisor.run(box, *hand_over("frames"), env={**PRELOAD, **printed_settings(done.stdout)})
    assert done.stdout == "OK\n"


@pytest.mark.parametrize("case", ["two_users", "one_keeper", "dead_rank", "full_queue", "killed_keeper"])
def test_keepers_live_and_die_as_on_linux(box, gvisor, case):
    said = ["/dev/shm/psm_a is gone"] if case == "killed_keeper" else []
    both_ways(box, gvisor, *RUN_CASE, case, said=said)
