"""A real Buildah, in the confinement. It knows no registry, and its images end with the test."""

import json
import subprocess
from pathlib import Path

from . import confinement, supplies
from .box import Box

STATE = Path("/var/lib/buildah")
DEBIAN = "localhost/debian"
# The box has loopback only, so its network can be the containers', and no network has to be set up.
ISOLATED = "--network=host", "--cgroupns=host"


class Buildah:
    """Make it outside the box, which cannot download."""

    def __init__(self) -> None:
        confinement.require()
        self.programs, self.root = supplies.fetch("buildah") / "bin", supplies.fetch("debian") / "root.tar"
        # Buildah does not start without its network helper, even where it needs no network.
        self.helpers = next(self.programs.parent.rglob("netavark")).parent

    def start(self, box: Box, driver: str = "overlay") -> None:
        """Makes the image `DEBIAN`."""
        confinement.enter(box)
        self.box = box
        STATE.mkdir()
        files = {
            "CONTAINERS_CONF": f'[containers]\ndefault_sysctls = []\n[engine]\nhelper_binaries_dir = ["{self.helpers}"]\n',
            "CONTAINERS_REGISTRIES_CONF": "unqualified-search-registries = []\n",
            "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver = "{driver}"\ngraphroot = "{STATE}/images"\nrunroot = "/run/buildah"\n',
        }
        self.env: dict[str, object] = {"PATH": f"{self.programs}:/usr/bin:/usr/sbin", "XDG_RUNTIME_DIR": "/run"}
        for variable, text in files.items():
            (STATE / variable).write_text(text)
            self.env[variable] = STATE / variable
        (STATE / "policy.json").write_text(json.dumps({"default": [{"type": "insecureAcceptAnything"}]}))
        self.policy = f"--signature-policy={STATE}/policy.json"
        self.ok("add", "--quiet", container := self.container("scratch"), self.root, "/")
        self.ok("commit", "--quiet", "--rm", self.policy, container, DEBIAN)

    def call(self, *words: object) -> "subprocess.CompletedProcess[str]":
        """Its `stdout` is all of the errors, and then all of the output."""
        done = self.box.run("buildah", *words, env=self.env, privileged=True, timeout=1200)
        return subprocess.CompletedProcess(done.args, done.returncode, done.stderr + done.stdout)

    def ok(self, *words: object) -> str:
        return self.box.ok("buildah", *words, env=self.env, privileged=True).stdout

    def container(self, image: str) -> str:
        return self.ok("from", "--pull=never", self.policy, image).strip()

    def build(self, dockerfile: str, image: str, *options: object) -> "subprocess.CompletedProcess[str]":
        """The context is empty."""
        (context := STATE / "context").mkdir(exist_ok=True)
        (STATE / "Dockerfile").write_text(dockerfile)
        files = "-f", STATE / "Dockerfile", "-t", image, context
        return self.call("build", "--pull=never", self.policy, *ISOLATED, *options, *files)

    def run(self, image: str, options: tuple[object, ...], *command: object) -> "subprocess.CompletedProcess[str]":
        return self.call("run", *ISOLATED, *options, self.container(image), *command)
