"""Real programs that choose their own names or ask for the free space, with nothing set but LD_PRELOAD."""

import sys

import pytest
from harness import MIB, PROGRAMS, supplies
from harness.box import MPI_WITHOUT_SSH, PRELOAD, SHM, warnings
from harness.left_alone import assert_left_alone
from harness.rescue import bare_then_preloaded, printed_settings

SHARING = PROGRAMS / "python_sharing.py"
SIGBUS = -7


@pytest.fixture
def supplied(request):
    return supplies.fetch(request.param)


def assert_handed_over(box, name, writer, reader, settings=None):
    """The writer fills `name` and exits. Then the reader checks the bytes and removes the name."""
    control = box.run(*writer)
    assert control.returncode == SIGBUS, control
    box.shm("64m")
    assert warnings(box.ok(*writer, env={**PRELOAD, **(settings or {})}).stderr) == []
    assert (SHM / name).is_symlink()
    assert warnings(box.ok(*reader, env=PRELOAD).stderr) == []
    box.assert_nothing_remains()


@pytest.mark.parametrize("name", ["weights", "29500", "x", "model v2.shard-0"])
def test_shared_memory_under_a_chosen_name(box, name):
    assert_handed_over(box, name, (sys.executable, SHARING, "create", name), (sys.executable, SHARING, "read", name))


def array_job(supplied, call):
    """The name, the command that writes it, and the one that reads it."""
    program, name = (supplied / "bin/python", PROGRAMS / "mapped_array.py", call), "features.npy"
    return name, (*program, "write", SHM / name), (*program, "read", SHM / name)


@pytest.mark.parametrize("supplied", ["arrays"], indirect=True)
@pytest.mark.parametrize("call", ["memmap", "open_memmap", "pyarrow"])
def test_an_array_in_an_ordinary_file_gets_a_setting_before_its_bus_error(box, supplied, call):
    name, writer, reader = array_job(supplied, call)
    done = box.run(*writer, env=PRELOAD)
    assert done.returncode == SIGBUS and box.leftovers() == [SHM / name] and not (SHM / name).is_symlink()
    settings = printed_settings(done.stderr)
    assert settings == {"SHMSPILL_NAMES": name}
    box.shm("64m")
    assert_handed_over(box, name, writer, reader, settings)


@pytest.mark.parametrize("supplied", ["arrays"], indirect=True)
def test_a_shared_array(box, supplied):
    assert_handed_over(box, *array_job(supplied, "SharedArray"))


@pytest.fixture
def boost_vector():
    headers = supplies.fetch("boost") / "usr/include"
    return supplies.build("boost_vector.cpp", "-isystem", headers, compiler=(supplies.tool("g++", "g++"),))


def test_a_boost_interprocess_vector(box, boost_vector):
    assert_handed_over(box, "Prices", (boost_vector, "write", "Prices"), (boost_vector, "read", "Prices"))


def test_a_multiprocessing_array_with_tmpdir_in_shm(box):
    assert bare_then_preloaded(box, sys.executable, SHARING, "arrays", 200, env={"TMPDIR": SHM}).startswith("/memfd:")


@pytest.mark.parametrize("supplied", ["paddle"], indirect=True)
def test_the_paddle_dataloader(box, supplied):
    command = supplied / "bin/python", PROGRAMS / "paddle_loader.py"
    assert bare_then_preloaded(box, *command, failure="Unexpected BUS error") == "OK\n"


@pytest.mark.parametrize("supplied", ["deepspeed"], indirect=True)
def test_the_deepspeed_cpu_all_reduce(box, supplied):
    command = supplied / "bin/python", PROGRAMS / "deepspeed_all_reduce.py"
    env = {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": 1}
    assert "a rank ended with -7" in box.fails(*command, env=env)
    box.shm("64m")
    done = box.ok(*command, env={**env, **PRELOAD})
    assert done.stdout.endswith("OK\n") and warnings(done.stderr) == [], done
    # DeepSpeed never removes its buffers.
    buffers = list(SHM.glob("deepspeed_allreduce_buffer_*"))
    assert len(buffers) == 2
    box.ok("rm", *buffers, env=PRELOAD)
    box.assert_nothing_remains()


@pytest.fixture
def intel_mpi():
    prefix = supplies.fetch("intel-mpi")
    flags = f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmpi"
    program = supplies.build("mpi_window.c", *flags, output="window-IntelMPI")
    return prefix / "bin/mpiexec", "-launcher", "fork", "-np", 2, program


def test_an_intel_mpi_shared_window(box, intel_mpi):
    # One machine needs no network fabric, so libfabric is not installed.
    assert bare_then_preloaded(box, *intel_mpi, env={"I_MPI_FABRICS": "shm"}) == "OK 128\n"


def test_an_intel_mpi_shared_window_that_fits_is_left_alone(box, intel_mpi):
    # Its own segment has a sparse size of over 1 GB.
    assert assert_left_alone(box, *intel_mpi, env={"I_MPI_FABRICS": "shm"}, shm="4g") == "OK 128\n"


@pytest.fixture(params=[4, 5], ids="Open MPI {}".format)
def large_window(request):
    is_debians = request.param == 4
    folder = supplies.tool("mpicc", "libopenmpi-dev").parent if is_debians else supplies.fetch("openmpi") / "bin"
    compiler = "env", "OMPI_CC=cc", folder / "mpicc"
    program = supplies.build("mpi_large_window.c", output=f"large-window-{request.param}", compiler=compiler)
    return folder / "mpiexec", "--allow-run-as-root", "--oversubscribe", "-np", 2, program


def test_an_open_mpi_window_that_is_a_little_larger_than_a_large_shm(box, large_window):
    box.shm("1200m")
    assert box.ok(*large_window, 100, env=MPI_WITHOUT_SSH).stdout == "OK 100\n"
    box.fails(*large_window, 1300, env=MPI_WITHOUT_SSH)
    box.shm("1200m")
    done = box.ok(*large_window, 1300, env={**MPI_WITHOUT_SSH, **PRELOAD})
    assert done.stdout == "OK 1300\n" and warnings(done.stderr) == [], done
    box.assert_nothing_remains()


def assert_sees_the_true_free_space(box, python, *loaded):
    def ask(env):
        return [int(line) for line in box.ok(python, PROGRAMS / "free_space.py", *loaded, env=env).stdout.split()]

    truth = ask({})
    assert len(truth) == 3 and max(truth) <= 64 * MIB
    assert ask(PRELOAD) == truth


@pytest.mark.parametrize("supplied", ["openmpi"], indirect=True)
def test_a_process_that_only_has_open_mpi_loaded_sees_the_true_free_space(box, supplied):
    assert_sees_the_true_free_space(box, sys.executable, supplied / "lib/libopen-pal.so", supplied / "lib/libmpi.so")


@pytest.mark.parametrize("supplied", ["vllm"], indirect=True)
def test_a_process_that_only_has_the_dependencies_of_vllm_sees_the_true_free_space(box, supplied):
    # They are even loaded from under a folder called vllm, as in many users' environments.
    assert_sees_the_true_free_space(box, supplied / "bin/python", "torch", "zmq", "regex", "psutil")
