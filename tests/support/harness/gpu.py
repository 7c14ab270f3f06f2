"""NCCL jobs on whatever GPUs there are: one for each rank if possible, or else one for all."""

import ctypes
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from . import MIB, ROOT, NoGpu, nccl, selection, supplies
from .box import MPI_WITHOUT_SSH, Box, Env
from .output import written_to

COLLECTIVES = ROOT / "target/release/collectives"
COMMON: dict[str, object] = {
    "NCCL_DEBUG": "INFO",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": 1,
    "NCCL_NVLS_ENABLE": 0,
    "NCCL_CUMEM_HOST_ENABLE": 0,
    "NCCL_P2P_DISABLE": 1,
    **MPI_WITHOUT_SSH,
}
# Ranks that share a GPU must all fit on it at once, each in a hardware queue of its own.
SHARING: dict[str, object] = {"NCCL_MULTI_RANK_GPU_ENABLE": 1, "NCCL_MAX_CTAS": 4, "CUDA_DEVICE_MAX_CONNECTIONS": 32}


@functools.cache
def count() -> int:
    """Asked in another process, since CUDA does not survive the fork into a sandbox."""
    support = ROOT / "tests/support"
    asked = subprocess.run([sys.executable, "-m", "harness.gpu"], cwd=support, capture_output=True, text=True)
    return int(asked.stdout or 0)


def _ask_driver() -> int:
    driver, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(found))
    return found.value


def require() -> None:
    selection.full_only()
    if not count():
        raise NoGpu("needs an NVIDIA GPU")


@functools.cache
def library(version: str, without_p2p: bool) -> Path:
    """A scratch folder's libnccl.so.2, with the libnccl.so link that cudarc looks for."""
    original = supplies.fetch(f"nccl-{version}") / "lib/libnccl.so.2"
    copy = supplies.cache() / f"scratch-{version}{'-no-p2p' * without_p2p}" / original.name
    if not (copy.parent / "libnccl.so").exists():
        shutil.rmtree(copy.parent, ignore_errors=True)
        copy.parent.mkdir()
        if without_p2p:
            shutil.copy(original, copy)
            _turn_off_p2p(copy)
        else:
            copy.symlink_to(original)
        (copy.parent / "libnccl.so").symlink_to(copy.name)
    return copy


def _turn_off_p2p(path: Path) -> None:
    """Ranks on one GPU use P2P whatever NCCL_P2P_DISABLE says, and then never touch /dev/shm."""
    symbols = subprocess.check_output(["nm", path], text=True)
    (address,) = (int(found, 16) for found in re.findall(r"^(\w+) t _Z13p2pCanConnect\w+$", symbols, re.MULTILINE))
    headers = subprocess.check_output(["readelf", "-lW", path], text=True)
    loads = [[int(field, 16) for field in row] for row in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", headers)]
    (offset,) = (address - start + at for at, start, size in loads if start <= address < start + size)
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(bytes.fromhex("c70700000000 31c0 c3"))  # *answer = 0; return ncclSuccess


@dataclass
class Outcome:
    passed: bool
    log: str

    @property
    def results(self) -> list[str]:
        return sorted(re.findall(r"result \d .*", self.log))

    @property
    def transports(self) -> set[str]:
        return set(re.findall(r" via (P2P|SHM|NET)", self.log))

    @property
    def segment_bytes(self) -> int:
        return sum(int(size) for size, _ in set(re.findall(r"segment (\d+) (\S+)", self.log)))

    @property
    def places(self) -> set[str]:
        return set(nccl.places(self.log))

    def __repr__(self) -> str:
        return "\n".join(line for line in self.log.splitlines() if not re.search("INFO|^result|^segment|^$", line))[
            -3000:
        ]


class Job:
    """`launch` is threads, processes, mpiexec, or hosts: processes that each claim a host of their own.

    A stock job has NCCL as it is shipped, and leaves it the choice of CUDA's own host memory over /dev/shm.
    """

    def __init__(self, ranks: int, launch: str, version: str = nccl.NEWEST, is_stock: bool = False) -> None:
        require()
        if shutil.which("cargo"):  # A machine without Rust runs a program that was built elsewhere.
            supplies.build_crate("collectives")
        self.ranks, self.launch, self.shares = ranks, launch, count() < ranks
        self.library = library(version, self.shares and launch != "hosts" and not is_stock)
        self.env: dict[str, object] = {
            **{name: value for name, value in os.environ.items() if name.startswith("CUDA_")},
            **COMMON,
            **(SHARING if self.shares else {}),
            "LD_LIBRARY_PATH": f"{self.library.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        }
        if is_stock:
            del self.env["NCCL_CUMEM_HOST_ENABLE"]

    def __str__(self) -> str:
        return f"{self.ranks} ranks as {self.launch}, {'sharing GPUs' if self.shares else 'a GPU each'}"

    def run(self, box: Box, env: Env, task: str = "check", size: int = 64 * MIB, timeout: float = 150) -> Outcome:
        """Runs until every rank has passed or one has failed. A timeout is neither, and raises."""
        env = {**self.env, **env}
        command: list[object] = [COLLECTIVES, task, "--ranks", self.ranks, "--bytes", size]
        meet = ["--meet", Path(tempfile.mkdtemp(dir=box.tmp), "id")]
        launches: list[tuple[list[object], Env]]
        if self.launch == "threads":
            launches = [(command, env)]
        elif self.launch == "mpiexec":
            mpiexec = (
                supplies.tool("mpiexec", "openmpi-bin"),
                "--allow-run-as-root",
                "--oversubscribe",
                "--bind-to",
                "none",
            )
            launches = [([*mpiexec, "-np", self.ranks, *command, *meet], env)]
        else:
            hosts = [{"NCCL_HOSTID": f"host{rank}"} if self.launch == "hosts" else {} for rank in range(self.ranks)]
            launches = [([*command, *meet], {**env, **host, "RANK": rank}) for rank, host in enumerate(hosts)]
        with tempfile.TemporaryFile("a+b") as log:
            processes = [box.start(*words, env=variables, stdout=log, stderr=log) for words, variables in launches]
            deadline = time.monotonic() + timeout
            while None in (codes := [process.poll() for process in processes]) and not any(codes):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.02)
            for process in processes:
                process.kill()
                process.wait()
            deaths = "".join(f"\nrank killed by {signal.Signals(-code).name}" for code in codes if code and code < 0)
            outcome = Outcome(all(code == 0 for code in codes), written_to(log) + deaths)
        assert outcome.passed or any(codes), f"{self} still ran after {timeout} s\n{outcome!r}"
        return outcome


if __name__ == "__main__":
    print(_ask_driver())
