"""Commands under gVisor: this machine's files read-only, a /dev/shm of 64 MB, and no network."""

import json
import subprocess
import tempfile
from pathlib import Path

from . import Missing, sandbox, supplies
from .box import Box, Env

CAPABILITIES = ["CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_KILL", "CAP_SETGID", "CAP_SETUID"]


class Gvisor:
    """Make it outside the box, which cannot download."""

    def __init__(self) -> None:
        if not sandbox.IS_REAL_ROOT:
            raise Missing("needs root, to run gVisor")
        self.runsc = supplies.fetch("runsc") / "usr/bin/runsc"

    def run(self, box: Box, *command: object, env: Env | None = None) -> "subprocess.CompletedProcess[str]":
        """Runs a command in a new sandbox, under a shell that is its init. Both streams come as `stdout`."""
        bundle = Path(tempfile.mkdtemp(dir=box.tmp))
        variables = {"PATH": "/usr/bin:/bin", "HOME": "/mnt", "TMPDIR": "/mnt", "PYTHONDONTWRITEBYTECODE": 1}
        words = ["sh", "-c", '"$@"; exit', "sh", "env", *(f"{name}={value}" for name, value in (env or {}).items())]
        spec = {
            "ociVersion": "1.0.0",
            "root": {"path": "/", "readonly": True},
            "process": {
                "args": [*words, *map(str, command)],
                "env": [f"{name}={value}" for name, value in variables.items()],
                "cwd": "/mnt",
                "user": {"uid": 0, "gid": 0},
                "capabilities": {kind: CAPABILITIES for kind in ("bounding", "effective", "permitted")},
            },
            "mounts": [
                {"type": "proc", "source": "proc", "destination": "/proc"},
                {"type": "tmpfs", "source": "dev", "destination": "/dev"},
                {"type": "tmpfs", "source": "shm", "destination": "/dev/shm", "options": ["mode=1777", "size=64m"]},
                {"type": "tmpfs", "source": "scratch", "destination": "/mnt", "options": ["mode=1777"]},
            ],
            "linux": {"namespaces": [{"type": kind} for kind in ("ipc", "mount", "network", "pid", "uts")]},
        }
        (bundle / "config.json").write_text(json.dumps(spec))
        runsc = self.runsc, f"--root={bundle}/state", "--network=none", "--ignore-cgroups", "run", "--bundle", bundle
        # A pipe, since gVisor writes to a file of the host's from its start, whatever is there.
        process = box.start(
            *runsc, f"{bundle.name}-0", privileged=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        said, _ = process.communicate(timeout=300)
        return subprocess.CompletedProcess(process.args, process.returncode, said)
