"""Mock root file systems, inside a sandbox, so that no test of `enable` can reach this machine's /etc."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from . import COMMAND, LIBRARY, ROOT, Missing, sandbox
from .box import Box

FOLDER = "/opt/shmspill"
ENTRYPOINT = f"{FOLDER}/entrypoint.sh"
COPY = "/etc/libshmspill.so"


def ship(folder: Path, has_command: bool = True) -> Path:
    """Fills the folder that a user mounts or copies into an image."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in ROOT / "deploy/entrypoint.sh", LIBRARY, *[COMMAND] * has_command:
        shutil.copy(file, folder)
    return folder


def bind(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        (target.mkdir if source.is_dir() else target.touch)()
    sandbox.mount(source, target, flags=sandbox.BIND | sandbox.RECURSIVE)


class Root:
    """It has this machine's programs, an empty /etc, and what we ship in /opt/shmspill.

    `kind` is what the root is: an "overlay", a "disk" of its own, a "bound folder" or a plain "folder".
    """

    def __init__(self, box: Box, kind: str = "overlay", has_engine: bool = True) -> None:
        self.box, self.disk = box, Path(tempfile.mkdtemp(dir=box.tmp))
        sandbox.mount("disk", self.disk, "tmpfs", options="mode=755,size=64m")
        self.path = self.disk if kind == "disk" else self.disk / "root"
        self.path.mkdir(exist_ok=True)
        if kind == "overlay":
            self._mount_overlay()
        elif kind == "bound folder":
            bind(self.path, self.path)
        for name in "usr", "bin", "lib", "lib64", "proc", "dev":
            if Path("/", name).exists():
                bind(Path("/", name), self.path / name)
        self.etc, self.shipped = self.path / "etc", ship(self.path / FOLDER[1:])
        self.list, self.copy = self.etc / "ld.so.preload", self.path / COPY[1:]
        self.etc.mkdir()
        (self.path / ".dockerenv").touch()
        if has_engine:
            (self.disk / "hosts").touch()
            bind(self.disk / "hosts", self.etc / "hosts")

    def _mount_overlay(self) -> None:
        layers = {name: self.disk / name for name in ("lowerdir", "upperdir", "workdir")}
        for folder in layers.values():
            folder.mkdir()
        try:
            sandbox.mount("overlay", self.path, "overlay", options=",".join(f"{k}={v}" for k, v in layers.items()))
        except OSError as error:
            raise Missing(f"needs overlayfs, and without root Linux 5.11 ({error})") from None

    def inside(self, *command: object) -> tuple[object, ...]:
        return "unshare", f"--root={self.path}", *command

    def run(self, *command: object) -> "subprocess.CompletedProcess[str]":
        return self.box.run(*self.inside(*command))

    def ok(self, *command: object) -> "subprocess.CompletedProcess[str]":
        return self.box.ok(*self.inside(*command))

    def loaded(self, *before: object) -> set[str]:
        """The copies of the library that a new program has. The loader must have no complaint."""
        done = self.ok(*before, "cat", "/proc/self/maps")
        assert done.stderr == ""
        return {line.split()[5] for line in done.stdout.splitlines() if "libshmspill" in line}

    def files(self) -> dict[str, tuple[int, bytes]]:
        """Each file in /etc, with its inode."""
        return {path.name: (path.lstat().st_ino, path.read_bytes()) for path in self.etc.iterdir() if path.is_file()}
