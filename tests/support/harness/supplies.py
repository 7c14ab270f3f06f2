"""Third-party programs, and the C programs built from this tree."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from . import NEWEST_NCCL, PROGRAMS, ROOT, Missing, locks, selection

BUILT = ROOT / "target/programs"
# The environment of `scripts/package`.
PACKAGING = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target/packaging")}
# All that the plain run may ask for. The README names these Debian packages.
PLAIN_SUPPLIES = {f"nccl-{NEWEST_NCCL}"}
PLAIN_PACKAGES = {"binutils", "gcc", "strace", "util-linux"}


@functools.cache
def cache() -> Path:
    return Path(subprocess.check_output([ROOT / "scripts/fetch", "--where"], text=True).strip())


@functools.cache
def fetch(name: str) -> Path:
    """Call it outside the sandbox, which has no network."""
    if name not in PLAIN_SUPPLIES:
        selection.full_only()
    done = subprocess.run([ROOT / "scripts/fetch", name], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Missing(f"`scripts/fetch {name}` failed")
    return Path(done.stdout.strip())


def tool(name: str, package: str) -> Path:
    if package not in PLAIN_PACKAGES:
        selection.full_only()
    if path := shutil.which(name):
        return Path(path)
    raise Missing(f"needs {name} (Debian package {package})")


def build(source: str | Path, *flags: object, output: str = "", compiler: tuple[object, ...] = ("cc",)) -> Path:
    source = PROGRAMS / source
    binary = BUILT / (output or source.stem)
    changed = max(path.stat().st_mtime for path in (source, *PROGRAMS.glob("*.h")))
    # Ubuntu's gcc fortifies by default, which changes the calls that a program makes and how an overflow ends.
    compiler += ("-U_FORTIFY_SOURCE",)
    words = [*compiler, "-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", f"-I{PROGRAMS}", source, "-o", binary, *flags]
    with locks.holding(binary.with_name(f".{binary.name}.lock")):
        if not binary.exists() or binary.stat().st_mtime < changed:
            subprocess.run([str(word) for word in (*words, "-pthread", "-ldl", "-lrt")], check=True)
    return binary


@functools.cache
def build_crate(package: str) -> Path:
    """Builds a crate that only tests use, and returns the folder that its files are in."""
    selection.full_only()
    subprocess.run(["cargo", "build", "--release", "--locked", "--package", package], cwd=ROOT, check=True)
    return ROOT / "target/release"


def build_portable(source: str, *flags: object, arch: str = "x86_64") -> Path:
    """Builds for glibc 2.17."""
    zig = (fetch("packagers") / "bin/python", "-m", "ziglang", "cc", "-target", f"{arch}-linux-gnu.2.17")
    return build(source, *flags, output=f"{arch}/{Path(source).stem}", compiler=zig)


@functools.cache
def packages() -> Path:
    """The folder that `scripts/package` fills."""
    fetch("packagers")
    fetch("rust-aarch64")
    # It starts by emptying the folder, so only the first worker of a parallel run may call it.
    run, last_run = os.environ.get("PYTEST_XDIST_TESTRUNUID"), BUILT / "packaged-by"
    with locks.holding(BUILT / ".packages.lock"):
        if not (last_run.exists() and last_run.read_text() == run):
            subprocess.run([ROOT / "scripts/package"], env=PACKAGING, check=True)
            last_run.write_text(run or "")
    return ROOT / "dist"
