"""deploy/compose.override.yaml, in real Docker."""

import shutil
import uuid

import pytest
import yaml
from harness import ROOT, docker, nccl, supplies
from harness.docker import NCCL, call

pytestmark = pytest.mark.outside
DEPLOY = ROOT / "deploy"


def test_the_compose_override(containers, tmp_path):
    has_plugin = call("compose", "version", check=False).returncode == 0
    compose = ["docker", "compose"] if has_plugin else [supplies.tool("docker-compose", "docker-compose")]
    job = {"image": docker.IMAGE, "network_mode": "none", "volumes": docker.job_mounts(), "command": [*NCCL, "4", "4"]}
    (tmp_path / "compose.yaml").write_text(yaml.dump({"services": {"job": job}}))

    def run():
        words = [*compose, "-p", f"shmspill-test-{uuid.uuid4().hex[:8]}", "run", "--rm", "-T", "job"]
        return docker.run_client(*words, cwd=tmp_path)

    bare = run()
    shutil.copy(DEPLOY / "compose.override.yaml", tmp_path)
    shutil.copy(docker.library(), tmp_path / "libshmspill.so")
    nccl.assert_fails_then_splits(bare, run())
