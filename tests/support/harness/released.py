"""The released build, whose links, files and keepers every later build has to understand."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import COMMAND, LIBRARY, ROOT, Missing, locks, selection

COMMIT = "672bbb0"


@dataclass(frozen=True)
class Build:
    library: Path
    command: Path


CURRENT = Build(LIBRARY, COMMAND)


def build() -> Build:
    """Builds it from this clone's history, once."""
    selection.full_only()
    source = ROOT / f"target/released-{COMMIT}"
    built = Build(source / LIBRARY.relative_to(ROOT), source / COMMAND.relative_to(ROOT))
    with locks.holding(source / ".lock"):
        if not (built.library.exists() and built.command.exists()):
            archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, stdout=subprocess.PIPE)
            if archive.returncode:
                raise Missing(f"needs commit {COMMIT}, which this clone lacks: try `git fetch --unshallow`")
            subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
            subprocess.run(["cargo", "build", "--release", "--locked"], cwd=source, check=True)
    return built
