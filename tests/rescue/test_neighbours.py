"""The other programs of a training job, with nothing set but LD_PRELOAD."""

import glob
import os
import sys
from pathlib import Path

import pytest
from harness import MIB, PROGRAMS, Missing, supplies
from harness.box import MPI_WITHOUT_SSH, PRELOAD, SHM, backing_of, eventually, warnings
from harness.left_alone import ROOMY, assert_left_alone, hidden_entries
from harness.rescue import NO_ROOM, assert_doctor_blames_room, bare_then_preloaded

SHARING = PROGRAMS / "python_sharing.py"


@pytest.fixture(scope="module")
def python():
    return supplies.fetch("torch") / "bin/python"


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_dataloader(box, python, strategy):
    assert bare_then_preloaded(box, python, PROGRAMS / "loader.py", strategy, "batches") == "OK\n"


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_a_dataloader_that_fits_is_left_alone(box, python, strategy):
    assert assert_left_alone(box, python, PROGRAMS / "loader.py", strategy, "few", shm="64m") == "OK\n"


def test_a_tensor_outlives_its_producer(box, python):
    assert bare_then_preloaded(box, python, PROGRAMS / "loader.py", "file_system", "orphan") == "OK\n"


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
def test_memory_and_descriptors_stay_flat_over_2000_batches(box, python, strategy):
    # Otherwise malloc keeps a varying number of freed tensors, which would drown a real leak.
    env = {"MALLOC_MMAP_THRESHOLD_": MIB}
    output = bare_then_preloaded(box, python, PROGRAMS / "loader.py", strategy, "soak", env=env, timeout=600)
    early, late = ([int(word) for word in line.split()[1:]] for line in output.splitlines()[:2])
    descriptors, private, segments, shared = (after - before for before, after in zip(early, late, strict=True))
    print(f"growth: {descriptors} descriptors, {private} KiB private, {segments} segments of {shared} KiB")
    assert early[3] > 18 << 10, "the count misses the batches that wait in the queue"
    # A leak of every hundredth batch would be 18 segments and 160 MiB.
    assert descriptors < 10 and private < 10 << 10 and segments < 10 and shared < 100 << 10, (early, late)


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_python_shared_memory_outlives_its_creator(box, backing):
    assert box.run(sys.executable, SHARING, "create").returncode == -7
    box.shm("64m")
    env = box.backing(backing)
    name = box.ok(sys.executable, SHARING, "create", env=env).stdout.strip()
    box.ok(sys.executable, SHARING, "read", name, env=env)
    box.assert_nothing_remains()


ASKERS = pytest.mark.parametrize("task", [("arrays", 200), ("joblib", 100)], ids=["multiprocessing.Array", "joblib"])


@ASKERS
def test_programs_that_ask_for_the_free_space_and_fall_back_to_disk_still_do(box, python, task):
    for env in {}, PRELOAD:
        assert box.ok(python, SHARING, *task, env=env).stdout.startswith(str(box.tmp))


@ASKERS
@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_the_same_programs_spill_when_told_of_room(box, python, task, backing):
    env = {**box.backing(backing), "SHMSPILL_REPORT_FREE": "on"}
    # An array's file has no name when it gets its size, and such a file always moves to a memfd.
    assert backing_of(box.ok(python, SHARING, *task, env=env).stdout) == ("memfd" if task[0] == "arrays" else backing)
    # joblib removes its folder's files by relative names, which leaves them to the next spill.
    sweeper = box.peer(env)
    sweeper.make("ucx_shm_posix_next")
    sweeper.shm_unlink("ucx_shm_posix_next")
    box.assert_nothing_remains()


def test_multiprocessing_arrays_that_fit_one_at_a_time_all_stay_in_memory(box):
    def files(env):
        return box.ok(sys.executable, SHARING, "arrays", 40, 40, 40, env=env).stdout.splitlines()

    assert [file.startswith(str(box.tmp)) for file in files({})] == [False, True, True]
    assert [backing_of(file) for file in files(PRELOAD)] == ["memfd"] * 3


@pytest.mark.parametrize("shm, size", [("64m", 100), ("1100m", 1200)])
def test_joblib_pointed_at_shm(box, python, shm, size):
    assert "memfd" in bare_then_preloaded(
        box, python, SHARING, "joblib", size, env={"JOBLIB_TEMP_FOLDER": SHM}, shm=shm
    )


@pytest.fixture(params=["Open MPI 4", "Open MPI 5", "MPICH"])
def mpi(request):
    if request.param == "Open MPI 4":
        folder = supplies.tool("mpicc", "libopenmpi-dev").parent
    else:
        folder = supplies.fetch("mpich" if request.param == "MPICH" else "openmpi") / "bin"
    compiler = "env", "OMPI_CC=cc", "MPICH_CC=cc", folder / "mpicc"
    program = supplies.build("mpi_window.c", output=f"window-{request.param.replace(' ', '')}", compiler=compiler)
    flags = () if request.param == "MPICH" else ("--allow-run-as-root", "--oversubscribe")
    return folder / "mpiexec", *flags, "-np", 4, program


def test_an_mpi_shared_window(box, mpi):
    failure = f"{NO_ROOM}|[Ss]pace [Aa]vailable"
    assert "OK 128\n" in bare_then_preloaded(box, *mpi, failure=failure, env=MPI_WITHOUT_SSH)


def test_an_mpi_shared_window_that_fits_is_left_alone(box, mpi):
    # UCX's own POSIX segments spill as they are made.
    assert "OK 128\n" in assert_left_alone(box, *mpi, env={**MPI_WITHOUT_SSH, "UCX_TLS": "self,sysv"})


@pytest.fixture
def postgres():
    for found in sorted(glob.glob("/usr/lib/postgresql/*/bin"))[-1:]:
        return Path(found)
    raise Missing("needs PostgreSQL (Debian package postgresql)")


JOIN = """
set max_parallel_workers_per_gather = 2; set parallel_setup_cost = 0; set parallel_tuple_cost = 0;
set work_mem = '1GB'; set enable_mergejoin = off; set jit = off;
explain select count(*), sum(l.n) from wide l join wide r using (n, pad);
select count(*), sum(l.n) from wide l join wide r using (n, pad);
"""


@pytest.mark.full
def test_a_postgresql_parallel_hash_join(box, postgres):
    user, data = {"user": 65534}, box.tmp / "data"
    box.ok(postgres / "initdb", "--no-sync", "--auth=trust", data, **user)

    def query(env, *statements):
        control = postgres / "pg_ctl", "-D", data, "-l", data / "log"
        box.ok(*control, "-o", f"-k {box.tmp} -h '' -F", "start", env=env, **user)
        done = box.run(
            postgres / "psql", "-h", box.tmp, "-XAt", *(f"-c{each}" for each in statements), "postgres", **user
        )
        box.ok(*control, "stop", **user)
        return done.stdout + done.stderr

    table = "create table wide as select n, lpad(n::text, 300, 'x') pad from generate_series(1, 400000) n"
    assert "could not resize shared memory segment" in (said := query({}, table, "analyze", JOIN))
    assert_doctor_blames_room(box, said)
    said = query(PRELOAD, JOIN)
    assert "Parallel Hash Join" in said and "400000|80000200000\n" in said, said
    box.assert_nothing_remains()
    box.shm(ROOMY)
    with hidden_entries() as found:
        assert query(PRELOAD, JOIN).endswith("400000|80000200000\n")
    assert not found


@pytest.fixture(scope="module")
def vllm():
    return supplies.fetch("vllm") / "bin/python"


@pytest.mark.parametrize("shm, task", [("64m", "queue"), ("64m", "offload 128"), ("1100m", "offload 1200")])
def test_vllm(box, vllm, shm, task):
    command = vllm, PROGRAMS / "vllm_sharing.py", *task.split()
    assert "OK\n" in bare_then_preloaded(box, *command, failure="Insufficient space in /dev/shm", shm=shm)


def test_a_vllm_queue_that_fits_is_left_alone(box, vllm):
    assert "OK\n" in assert_left_alone(box, vllm, PROGRAMS / "vllm_sharing.py", "queue")


@pytest.fixture
def supplied(request):
    return supplies.fetch(request.param) / "bin"


@pytest.mark.parametrize(
    "supplied, program, failure",
    [
        ("sglang", "sglang_queue.py", "Bus error"),
        ("dali", "dali_batches.py", "Worker data receiving interrupted"),
        ("triton", "triton_serving.py", "Failed to increase the shared memory pool size"),
    ],
    indirect=["supplied"],
    ids=["SGLang", "DALI", "Triton"],
)
def test_servers_and_loaders(box, supplied, program, failure):
    assert bare_then_preloaded(box, supplied / "python", PROGRAMS / program, failure=failure) == "OK\n"


@pytest.mark.parametrize("supplied", ["sglang"], indirect=True)
def test_an_sglang_queue_that_fits_is_left_alone(box, supplied):
    assert assert_left_alone(box, supplied / "python", PROGRAMS / "sglang_queue.py") == "OK\n"


@pytest.mark.parametrize("supplied", ["ucx"], indirect=True)
def test_ucx_ranks_write_into_each_others_memory(box, supplied):
    def exchange(env):
        # Otherwise it logs the same error, and goes on with private memory at a fraction of the speed.
        env = {**env, "UCX_TLS": "posix,self", "UCX_ALLOC_PRIO": "md:posix"}
        perftest = supplied / "ucx_perftest", "-p", 0x3000
        server = box.start(*perftest, env=env)
        assert eventually(lambda: ":3000 00000000:0000 0A" in Path("/proc/net/tcp").read_text())
        # Each side waits to see the last byte of the other's message in its own segment.
        done = box.run(*perftest, "127.0.0.1", "-t", "ucp_put_lat", "-s", 100 * MIB, "-n", 3, "-w", 1, env=env)
        return done.returncode, server.wait(60), done.stdout + done.stderr

    client, _, said = exchange({})
    assert client != 0 and "Not enough memory to write" in said, said
    assert_doctor_blames_room(box, said)
    box.shm("64m")
    client, server, said = exchange(PRELOAD)
    assert (client, server) == (0, 0) and "Final:" in said and "ERROR" not in said and warnings(said) == [], said
    box.assert_nothing_remains()


def test_ranks_that_race_to_create_a_name_get_one_winner_and_one_memory(box):
    peers, flags = [box.peer() for _ in range(8)], os.O_CREAT | os.O_EXCL | os.O_RDWR
    for name in (f"mpich_shm_{turn}" for turn in range(50)):
        for peer in peers:
            peer.ask("evaluate", f"libc.shm_open({name.encode()}, {flags}, 0o600), ctypes.get_errno()")
        answers = [peer.answer() for peer in peers]
        ((winner, fd),) = ((peer, fd) for peer, (fd, _) in zip(peers, answers, strict=True) if fd >= 0)
        assert {errno for fd, errno in answers if fd < 0} == {17}
        winner.write(fd, name.encode())
        assert {peer.contents(name) for peer in peers} == {name.encode()}
