"""The inside of a sandbox: its /dev/shm, its backings and the processes in it."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from . import LIBRARY, PROGRAMS, ROOT, Missing, sandbox, selection, shared_machine, supplies
from .output import written_to
from .peer import Peer

T = TypeVar("T")
Env = Mapping[str, object]

PRELOAD: dict[str, object] = {"LD_PRELOAD": LIBRARY}
# With it, programs that size first spill at creation too, so their segments can be small or empty.
ALWAYS: dict[str, object] = {"SHMSPILL_MODE": "always"}
# The size of a host's /dev/shm, as `mount` takes it.
AMPLE = "50%"
# A /dev/shm that the segment of programs/spill.h does not fit in.
TINY = "1m"
BACKINGS = ["memfd", "tmpfs", "hugetlbfs"]
MPI_WITHOUT_SSH: dict[str, object] = {"OMPI_MCA_plm_rsh_agent": "false", "PRTE_MCA_plm_ssh_agent": "false"}
SHM = Path("/dev/shm")
PR_CAPBSET_DROP, CAP_SYS_PTRACE, CAP_SYS_ADMIN = 24, 19, 21


def in_box(work: Callable[["Box"], T]) -> T:
    return sandbox.run(lambda scratch: work(Box(scratch)))


def eventually(condition: Callable[[], object], seconds: float = 20) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def figure(path: object, key: str) -> int:
    """The number after `key` in a file such as /proc/meminfo."""
    return next(int(line.split()[1]) for line in Path(str(path)).read_text().splitlines() if line.startswith(key))


def unless_gone() -> contextlib.suppress:
    """For reading /proc, where a process can end, or close a descriptor, just after it was listed.

    The kernel then gives any of these errors, depending on the file and the moment.
    """
    return contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError)


def open_files(pid: int) -> list[str]:
    """The kernel's name for each file that a process has open."""
    found = []
    with unless_gone():
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with unless_gone():
                found.append(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return found


def backing_of(path: str) -> str:
    """Where a segment's bytes are, from the kernel's name for its file."""
    if path.startswith("/memfd:shmspill-"):
        return "memfd"
    if path.startswith("/dev/shm/"):
        return "native"
    # The spill file of a name in a subfolder is one level down, in a folder of the library's.
    return next(folder.name for folder in Path(path).parents if not folder.name.startswith("shmspill-")).split("-")[0]


def warnings(stderr: str) -> list[str]:
    return [line for line in stderr.splitlines() if line.startswith("shmspill: ")]


def admit_other_users() -> None:
    if not sandbox.IS_REAL_ROOT:
        raise Missing("needs root, to act as another user")
    if shared_machine.MAY_SET_SYSCTLS:  # Another test could switch fs.protected_* under this one.
        shared_machine.take_turn()
    open_tests_to_all()


def open_tests_to_all() -> None:
    """Lets other users reach the tests, their supplies and Python."""
    sandbox.open_to_all([ROOT / "tests", supplies.cache() / "any", Path(sys.executable), Path(sys.prefix, "bin")])


class Box:
    def __init__(self, scratch: Path) -> None:
        self.tmp = scratch
        self.folders: list[Path] = []

    def shm(self, size: str, flags: int = 0) -> None:
        """Mounts a new, empty /dev/shm. It starts as 64m."""
        sandbox.mount("shm", SHM, "tmpfs", sandbox.NO_SUID | sandbox.NO_DEV | sandbox.NO_EXEC | flags, f"size={size}")

    def fill(self, folder: Path = SHM) -> Path:
        with open(folder / "filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, self.free(folder))
        return folder / "filler"

    def free(self, folder: Path = SHM) -> int:
        space = os.statvfs(folder)
        return space.f_bavail * space.f_frsize

    def has_huge_pages(self) -> bool:
        """If the pool is large enough, this test has it to itself from here on."""
        is_left_out = selection.is_plain and not shared_machine.MAY_SET_SYSCTLS
        if is_left_out or not sandbox.IS_REAL_ROOT or figure("/proc/meminfo", "HugePages_Total") < 350:
            return False
        shared_machine.take_turn()
        # The last test's pages come back a moment after it has ended.
        return eventually(lambda: figure("/proc/meminfo", "HugePages_Free") >= 350, 5)

    def folder(self, kind: str = "tmpfs", size: str = "4g") -> Path:
        path = self.tmp / f"{kind}-{len(self.folders)}"
        path.mkdir()
        if kind == "hugetlbfs":
            if not self.has_huge_pages():
                raise shared_machine.without_sysctls("needs root and 700 MiB of free huge pages")
            sandbox.mount(kind, path, kind, options="mode=1777")
        else:
            sandbox.mount(kind, path, kind, options=f"mode=1777,size={size}")
        self.folders.append(path)
        return path

    def backing(self, kind: str) -> dict[str, object]:
        """The variables that send segments to one backing."""
        return dict(PRELOAD) if kind == "memfd" else {**PRELOAD, "SHMSPILL_DIR": self.folder(kind)}

    def start(
        self, *command: object, env: Env | None = None, user: int | None = None, privileged: bool = False, **more: Any
    ) -> "subprocess.Popen[Any]":
        """Starts a process without the two capabilities that Docker withholds and that would help us."""
        if user is not None:
            admit_other_users()
            more |= {"user": user, "group": user, "extra_groups": []}

        def drop_capabilities() -> None:
            for capability in () if privileged else (CAP_SYS_PTRACE, CAP_SYS_ADMIN):
                sandbox.libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)

        base = {"PATH": os.environ["PATH"], "HOME": self.tmp, "TMPDIR": self.tmp, "PYTHONDONTWRITEBYTECODE": 1}
        variables = {name: str(value) for name, value in {**base, **(env or {})}.items()}
        more = {"stdin": subprocess.DEVNULL, "cwd": self.tmp, **more}
        return subprocess.Popen([str(word) for word in command], env=variables, preexec_fn=drop_capabilities, **more)

    def run(self, *command: object, timeout: float = 180, **options: Any) -> "subprocess.CompletedProcess[str]":
        """Runs a command to its end. A timeout fails the test."""
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = self.start(*command, stdout=out, stderr=err, **options)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
            stdout, stderr = written_to(out), written_to(err)
        if process.returncode is None:
            process.kill()
            raise AssertionError(f"{command} still ran after {timeout} s\n{stdout[-4000:]}\n{stderr[-4000:]}")
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def ok(self, *command: object, **options: Any) -> "subprocess.CompletedProcess[str]":
        done = self.run(*command, **options)
        assert done.returncode == 0, f"{command} exited {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done

    def fails(self, *command: object, **options: Any) -> str:
        """Runs a command that has to fail by itself, and returns all that it said."""
        done = self.run(*command, **options)
        assert done.returncode != 0, f"{command} should have failed\n{done.stdout[-4000:]}"
        return done.stdout + done.stderr

    def peer(self, env: Env | None = PRELOAD, before: tuple[object, ...] = (), **options: Any) -> Peer:
        """A process that makes calls on request. `before` is a command to run it under."""
        log = tempfile.TemporaryFile("a+b")
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        return Peer(self.start(*before, sys.executable, "-S", PROGRAMS / "peer.py", env=env, **pipes, **options), log)

    def peer_in_other_container(self, env: Env | None = PRELOAD, user: int | None = None) -> Peer:
        """It shares /dev/shm, but neither pids nor the network. Its container ends when it exits."""
        before: tuple[object, ...] = "unshare", "-pfn", "--mount-proc", "--kill-child"
        if user is not None:
            admit_other_users()
            before += "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"
        return self.peer(env, before, privileged=True)

    def keepers(self) -> list[int]:
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with unless_gone():
                text = Path(f"/proc/{pid}/stat").read_text()
                if "(shmspill-keeper)" in text and ") Z " not in text:
                    found.append(int(pid))
        return found

    def keeper_folder(self) -> Path:
        """The folder of the only keeper."""
        (folder,) = (path for path in SHM.glob(".shmspill-*") if path.is_dir() and not path.is_symlink())
        return folder

    def held(self) -> list[str]:
        """The memfds that keepers hold."""
        return [path for keeper in self.keepers() for path in open_files(keeper) if path.startswith("/memfd:")]

    def leftovers(self) -> list[object]:
        entries = [path for folder in (SHM, *self.folders) for path in folder.iterdir()]
        # OpenMP leaves a small file of its own for each process that ends by `_exit`.
        return [*(path for path in entries if not path.name.startswith(("filler", "__KMP_"))), *self.keepers()]

    def assert_nothing_remains(self) -> None:
        assert eventually(lambda: not self.leftovers()), self.leftovers()
