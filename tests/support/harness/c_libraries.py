"""Every C library that the one library has to serve, behind one way to build and start a program."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import LIBRARY, musl, other_systems, supplies

NAMES = ["this machine's", "glibc-2.17", "glibc-2.41", *(f"musl-{each}" for each in musl.VERSIONS), "aarch64"]


@dataclass
class CLibrary:
    name: str
    build: Callable[..., Path]
    # What goes before a program's path.
    launcher: tuple[object, ...] = ()
    library: Path = LIBRARY

    def build_shared(self, source: str, output: str, *flags: object) -> Path:
        """It names no C library, so it loads with any."""
        compiler = _compiler_for(self.name)
        folder = "aarch64" if self.name == "aarch64" else "any-libc"
        flags = "-shared", "-fPIC", "-nostdlib", "-fno-builtin", "-Wl,--as-needed", *flags
        return supplies.build(source, *flags, output=f"{folder}/{output}", compiler=compiler)

    def exports(self) -> list[str]:
        """The functions that the library stands in front of."""
        command = supplies.tool("nm", "binutils"), "-D", "--defined-only", "--format=just-symbols", self.library
        found = subprocess.check_output(command, text=True).split()
        return [name for name in found if not name.startswith(("shmspill_", "__asan_"))]


def _compiler_for(name: str) -> tuple[object, ...]:
    if name != "aarch64":
        return ("cc",)
    return supplies.fetch("packagers") / "bin/python", "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.17"


def glibc_folder(name: str) -> Path:
    """Where the loader and the libraries of a glibc are."""
    inside = "usr/lib/x86_64-linux-gnu" if name == "glibc-2.41" else "x86_64-conda-linux-gnu/sysroot/lib64"
    return supplies.fetch(name) / inside


def get(name: str) -> CLibrary:
    if name.startswith("musl-"):
        return CLibrary(name, musl.release(name.removeprefix("musl-")).build)
    if name.startswith("glibc-"):
        folder = glibc_folder(name)
        return CLibrary(name, supplies.build_portable, (folder / "ld-linux-x86-64.so.2", "--library-path", folder))
    if name == "aarch64":
        # Without binfmt_misc, so no keeper can start.
        launcher = supplies.tool("qemu-aarch64-static", "qemu-user-static"), *other_systems.aarch64().loader[-3:]
        library = supplies.packages() / "libshmspill-aarch64.so"
        return CLibrary(name, lambda *words: supplies.build_portable(*words, arch="aarch64"), launcher, library)
    return CLibrary(name, supplies.build)
