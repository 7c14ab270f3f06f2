"""Each row of the table of known programs, by the calls that its program makes."""

import errno
import fcntl
import os
import re
import sys
from os import O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_WRONLY

import pytest
from harness import MIB, ROOT
from harness.box import PRELOAD, SHM, TINY, eventually
from harness.moves import TOO_LARGE, place
from harness.system import refusing

# The call that makes the name, the name, and what the program then does. See `Segment` for the steps.
SEQUENCES = {
    "NCCL, to 2.11": ("shm_open", "nccl-shm-send-1f-0-0-1", "allocate map share"),
    "NCCL, to 2.18": ("mkstemp", "nccl-XXXXXX", "truncate map share"),
    "NCCL, from 2.19": ("mkstemp", "nccl-XXXXXX", "allocate map share"),
    "PyTorch": ("shm_open", "torch_12_345_0", "truncate allocate map share"),
    "Extensions of PyTorch": ("shm_open", "torch_shared_1", "truncate map share"),
    "Python SharedMemory": ("shm_open", "psm_0a1b2c3d", "truncate map share"),
    "joblib": ("open to write", "joblib_memmapping_folder_12_0a_1b/12-34-5c.pkl", "write share"),
    "vLLM": ("shm_open", "vllm_mq_0a1b2c3d", "truncate map share"),
    "vLLM's regions": ("open", "vllm_offload_engine.mmap", "share truncate map"),
    "Ray": ("mkstemp", "plasmaXXXXXX", "unlink truncate map"),
    "SGLang": ("shm_open", "sglang_mm_1", "truncate map share"),
    "Open MPI": ("open", "osc_sm.host.1a2b0001.0.3", "truncate map share"),
    "MPICH": ("mkstemp", "mpich_shar_tmpXXXXXX", "seek map share"),
    "MPICH's first segments": ("shm_open", "mpich_shm_1a2b3c4d_0", "share truncate map"),
    "Intel MPI": ("mkstemp", "Intel_MPI_XXXXXX", "seek map share"),
    "UCX": ("shm_open", "ucx_shm_posix_1a2b3c4d", "write map share"),
    "PostgreSQL": ("shm_open", "PostgreSQL.1234567", "allocate map share"),
    "Chromium": ("mkstemp", ".org.chromium.Chromium.XXXXXX", "truncate allocate map share"),
    "Triton": ("shm_open", "triton_python_backend_shm_region_1", "start_small map share truncate"),
    "DALI": ("shm_open", "nvidia_dali_a1b2c3", "unlink start_small map truncate"),
    "DeepSpeed": ("shm_open", "deepspeed_allreduce_buffer_0_127.0.0.1_29500_0", "write map share"),
}
NOT_EXCLUSIVE = ["NCCL, to 2.11", "joblib", "Open MPI", "DeepSpeed"]
SIZED_FIRST = [
    program for program, (*_, steps) in SEQUENCES.items() if re.match("(unlink )?(truncate|allocate)", steps)
]
CAN_MOVE = [*SIZED_FIRST, "MPICH", "Intel MPI"]


class Segment:
    """One of a program's segments, made in `peer`."""

    def __init__(self, box, peer, env, program, size):
        self.box, self.peer, self.env, self.size, self.other = box, peer, env, size, None
        call, self.name, self.steps = SEQUENCES[program]
        (SHM / self.name).parent.mkdir(exist_ok=True)
        create = O_CREAT if program in NOT_EXCLUSIVE else O_CREAT | O_EXCL
        if call == "shm_open":
            self.fd = peer.shm_open(self.name, create | O_RDWR)
        elif call == "mkstemp":
            self.fd, path = peer.mkstemp(f"{SHM}/{self.name}")
            self.name = os.path.basename(path)
        else:
            self.fd = peer.open(SHM / self.name, create | (O_RDWR if call == "open" else O_WRONLY), 0o600)

    def run(self, without=()):
        for step in self.steps.split():
            if step not in without:
                getattr(self, step)()
        return self

    def start_small(self):
        self.peer.ftruncate(self.fd, MIB)

    def truncate(self):
        self.peer.ftruncate(self.fd, self.size)

    def allocate(self):
        self.peer.posix_fallocate(self.fd, 0, self.size)

    def seek(self):
        self.peer.lseek(self.fd, self.size - 1, os.SEEK_SET)
        self.peer.write(self.fd, b"\0")

    def write(self):
        """Only the last MiB, which costs less and gives the library no more warning than all of them would."""
        self.peer.pwrite(self.fd, bytes(MIB), self.size - MIB)

    def map(self):
        self.peer.map_in(self.fd)

    def unlink(self):
        self.peer.unlink(SHM / self.name)

    def share(self):
        self.other = self.box.peer(self.env)
        self.theirs = self.other.open(SHM / self.name, O_RDONLY)

    def assert_is_whole(self):
        """It is mapped or shared by now, so it can no longer move to get its pages."""
        assert self.peer.fstat(self.fd).st_size == self.size
        self.allocate()
        self.peer.pwrite(self.fd, b"last", self.size - 4)
        assert not self.other or self.other.pread(self.theirs, 4, self.size - 4) == b"last"
        assert self.peer.stderr() == ""


@pytest.mark.outside
def test_every_row_of_the_table_has_a_sequence():
    table = (ROOT / "src/spill/src/policy/families.rs").read_text().split("const FAMILIES")[1].split("\n];")[0]
    assert {program.split(",")[0] for program in SEQUENCES} == set(
        re.findall(r"^    // ([^:\n]*)", table, re.MULTILINE)
    )


@pytest.mark.parametrize("shm, size", [(64, 100), pytest.param(1100, 1200, marks=pytest.mark.full)])
@pytest.mark.parametrize("program", SEQUENCES)
def test_a_segment_is_rescued_on_a_small_shm_and_on_one_that_is_nearly_enough(box, program, shm, size):
    def run(env):
        box.shm(f"{shm}m")
        Segment(box, box.peer(env), env, program, size * MIB).run().assert_is_whole()

    with pytest.raises(OSError, match="No space left on device"):
        run({})
    run({**PRELOAD, "SHMSPILL_HUGEPAGES": "off"})  # Huge pages would have to be cleared, which takes time.


@pytest.mark.parametrize("program", SIZED_FIRST)
def test_a_program_that_sizes_first_needs_no_leases(box, program):
    peer = box.peer(before=refusing(f"fcntl:{fcntl.F_SETLEASE}", errno.EINVAL))
    Segment(box, peer, PRELOAD, program, TOO_LARGE).run().assert_is_whole()


@pytest.mark.parametrize("program", SEQUENCES)
def test_nothing_spills_where_shm_is_as_large_as_a_hosts(box, program):
    box.shm("50%")
    segment = Segment(box, box.peer(), PRELOAD, program, 4 * MIB).run()
    assert place(segment.peer, segment.fd) == "native" and box.keepers() == []


@pytest.mark.parametrize("program", CAN_MOVE)
def test_a_segment_that_fits_stays_native_if_its_program_lets_it_move_later(box, program):
    segment = Segment(box, box.peer(), PRELOAD, program, 60 * MIB).run(without=["unlink"])
    segment.peer.pwrite(segment.fd, b"alive", 0)
    assert box.peer({}).contents(segment.name) == b"alive" and box.leftovers() == [SHM / segment.name]


@pytest.mark.parametrize("program", [program for program in SEQUENCES if program not in CAN_MOVE])
def test_any_other_programs_segment_has_to_spill_as_it_is_made(box, program):
    """Where it is made in a /dev/shm that counts as ample, it is not rescued later."""
    env = {**PRELOAD, "SHMSPILL_MIN_FREE": 0}
    segment = Segment(box, box.peer(env), env, program, TOO_LARGE)
    segment.write = lambda: segment.peer.evaluate(f"[os.write({segment.fd}, bytes({MIB})) for _ in range(100)]")
    with pytest.raises(OSError, match="No space left on device"):
        segment.run().assert_is_whole()


SERVER = """
import subprocess, sys
from multiprocessing import shared_memory
segment = shared_memory.SharedMemory(create=True, size=4096)
segment.buf[:5] = b"alive"
check = "import _posixshmem, os, sys; print(os.read(_posixshmem.shm_open(sys.argv[1], os.O_RDONLY), 5).decode())"
subprocess.run([sys.executable, "-c", check, segment.name], env={}, check=True)
segment.unlink()
"""


def test_a_health_check_without_the_library_reads_a_small_shared_memory(box):
    assert box.ok(sys.executable, "-c", SERVER, env=PRELOAD).stdout == "alive\n"


@pytest.mark.parametrize("size", [4096, TOO_LARGE])
def test_only_the_names_of_nccl_itself_go_with_their_creator(box, size):
    box.shm(TINY)
    creator, users = box.peer(), ["nccl-timings", "nccl-a1b2c3", "nccl-shm-notes"]
    for name in users:
        creator.make(name, b"kept", size)
    creator.make("nccl-shm-recv-1f-0-0-1", size=2 * MIB)
    own = [Segment(box, creator, PRELOAD, program, 2 * MIB).run().name for program in SEQUENCES if "NCCL" in program]
    assert all((SHM / name).is_symlink() for name in [*own, "nccl-shm-recv-1f-0-0-1"])
    creator.exit()
    assert eventually(lambda: {path.name for path in SHM.glob("nccl-*")} <= set(users))
    reader = box.peer()
    assert [reader.contents(name) for name in users] == [b"kept"] * 3
    assert reader.errno_of("shm_open", own[0]) == errno.ENOENT
