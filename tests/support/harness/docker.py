"""Real containers, from an image made here. Nothing is pulled, and none has a network."""

import functools
import os
import re
import subprocess
import uuid
from pathlib import Path

from . import ROOT, Missing, locks, nccl, supplies

IMAGE = "shmspill-test-debian:bookworm"
NCCL = "/opt/nccl_segments", "/opt/libnccl.so.2"


def run_client(*command: object, cwd: Path | None = None) -> "subprocess.CompletedProcess[str]":
    """Runs a command that talks to Docker. Its `stdout` is all of the errors, and then all of the output.

    Docker carries the two streams separately, so one pipe for both would get them in any order.
    """
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True, timeout=300)
    return subprocess.CompletedProcess(done.args, done.returncode, done.stderr + done.stdout)


def call(*words: object, check: bool = True) -> "subprocess.CompletedProcess[str]":
    done = run_client("docker", *words)
    assert done.returncode == 0 or not check, f"{done.args} exited {done.returncode}\n{done.stdout}"
    return done


@functools.cache
def require() -> None:
    supplies.tool("docker", "docker.io")
    if call("info", check=False).returncode:
        raise Missing("needs a running Docker engine")
    with locks.holding(supplies.cache() / ".image.lock"):
        if call("image", "inspect", IMAGE, check=False).returncode:
            supplies.tool("debootstrap", "debootstrap")
            call("import", supplies.fetch("debian") / "root.tar", IMAGE)


def library() -> Path:
    return supplies.packages() / f"libshmspill-{os.uname().machine}.so"


def preload() -> tuple[str, ...]:
    """One mounted file and one variable."""
    return "-v", f"{library()}:/libshmspill.so:ro", "-e", "LD_PRELOAD=/libshmspill.so"


def manuals_dockerfile(rust_image: str, own_image: str) -> str:
    """As the manual has it, but for its two base images, which cannot be pulled here."""
    (text,) = re.findall(r"```dockerfile\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.S)
    return re.sub(r"FROM rust:\S+", f"FROM {rust_image}", text).replace("YOUR-IMAGE", own_image)


def job_files() -> dict[str, Path]:
    """What stands in for a job that the image would hold, by its path there."""
    sources = supplies.build_portable("nccl_segments.c"), nccl.release().library.resolve()
    return dict(zip(NCCL, sources, strict=True))


def job_mounts() -> list[str]:
    return [f"{source}:{target}:ro" for target, source in job_files().items()]


class Containers:
    """Starts containers, and removes those and no others."""

    def __init__(self) -> None:
        require()
        self.names: list[str] = []

    def _words(self, options: tuple[object, ...]) -> list[object]:
        self.names.append(f"shmspill-test-{uuid.uuid4().hex[:12]}")
        mounts = (word for mount in job_mounts() for word in ("-v", mount))
        return ["run", "--name", self.names[-1], "--network", "none", *mounts, *options]

    def run(
        self, options: tuple[object, ...], *command: object, image: str = IMAGE
    ) -> "subprocess.CompletedProcess[str]":
        return call(*self._words(options), image, *command, check=False)

    def start(self, options: tuple[object, ...], *command: object) -> str:
        call(*self._words(("--detach", *options)), IMAGE, *command)
        return self.names[-1]

    def remove(self) -> None:
        for name in reversed(self.names):
            call("rm", "--force", "--volumes", name, check=False)
