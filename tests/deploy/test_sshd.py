"""Ranks that start through sshd, as an MPIJob's do. The launcher and sshd both have LD_PRELOAD, as their pods would."""

import re

import pytest
from harness import LIBRARY, ROOT, ssh, supplies
from harness.box import PRELOAD

MAPS = "sh", "-c", "hostname; cat /proc/self/maps"


@pytest.fixture
def worker():
    return ssh.Worker()


@pytest.fixture
def mpi():
    """Debian's Open MPI 4."""
    folder = supplies.tool("mpicc", "libopenmpi-dev").parent
    compiler = "env", "OMPI_CC=cc", folder / "mpicc"
    return folder / "mpirun", supplies.build("mpi_window.c", output="window-OpenMPI4", compiler=compiler)


def test_ranks_lack_the_library_until_the_launcher_passes_it(box, worker, mpi):
    (remedy,) = re.findall(r"^mpirun (.*?) \./train", (ROOT / "docs/deploying.md").read_text(), re.M)
    mpirun, window = mpi
    worker.start(box, PRELOAD)
    launch = mpirun, "--allow-run-as-root", "--bind-to", "none", "--host", f"{ssh.WORKER}:2", "-np", 2
    env = {
        **PRELOAD,
        "OMPI_MCA_plm_rsh_agent": worker.client,
        "OMPI_MCA_oob_tcp_if_include": "lo",
        # Shared memory only, so that no rank looks for a network fabric.
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_osc": "sm",
    }

    bare = box.ok(*launch, *MAPS, env=env).stdout
    assert ssh.WORKER in bare.splitlines() and "libc.so" in bare and str(LIBRARY) not in bare
    assert re.search("[Ss]pace [Aa]vailable", box.fails(*launch, window, env=env))

    assert str(LIBRARY) in box.ok(*launch, *remedy.split(), *MAPS, env=env).stdout
    assert box.ok(*launch, *remedy.split(), window, env=env).stdout == "OK 128\n"
