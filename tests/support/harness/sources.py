"""The project as a user gets it."""

import shutil
import subprocess
from pathlib import Path

from . import ROOT


def repository(folder: Path) -> Path:
    """A repository of the working tree, so that what is tested is what would be committed."""
    listed = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, text=True)
    for name in (name for name in listed.split("\0") if (ROOT / name).is_file()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"
    for words in ("init", "-q"), ("add", "."), ("commit", "-qm", "test"):
        subprocess.run([*git, *words], check=True)
    return folder
