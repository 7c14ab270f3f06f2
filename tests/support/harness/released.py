"""The released libraries, whose links, spill files and keepers every later build has to understand."""

import subprocess
from pathlib import Path

from . import LIBRARY, ROOT, Missing, locks, selection

COMMITS = ["672bbb0", "87c05b6", "8af4a35"]


def library(commit: str) -> Path:
    """Builds it from this clone's history, once. A library that is already there needs neither git nor cargo."""
    selection.full_only()
    source = ROOT / f"target/released-{commit}"
    built = source / LIBRARY.relative_to(ROOT)
    with locks.holding(source / ".lock"):
        if not built.exists():
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE)
            if archive.returncode:
                raise Missing(f"needs commit {commit}, which this clone lacks: try `git fetch --unshallow`")
            subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
            command = "cargo", "build", "--release", "--locked", "--package", "shmspill-preload"
            subprocess.run(command, cwd=source, check=True)
    return built
