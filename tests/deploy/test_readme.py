"""The README's recipe, in real Docker."""

import re
import signal

import pytest
from harness import ROOT, docker, supplies

pytestmark = [pytest.mark.outside, pytest.mark.full]


def test_the_recipe_prints_what_the_readme_shows():
    docker.require()
    recipe, shown = re.search(
        r"(docker run .*?)```\s+```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    ).groups()
    # No image can be pulled, so a Python is mounted into the one that is made here.
    prefix = supplies.fetch("torch")
    image = f"--network none -v {prefix}:{prefix}:ro -e PATH={prefix}/bin {docker.IMAGE}"
    recipe = recipe.replace(" python python3 ", f" {image} python3 ")
    assert image in recipe

    def run(command):
        return docker.run_client("sh", "-c", command, cwd=ROOT)

    assert run(recipe.replace("-e LD_PRELOAD=/libshmspill.so", "")).returncode == 128 + signal.SIGBUS
    assert run(recipe).stdout == shown
