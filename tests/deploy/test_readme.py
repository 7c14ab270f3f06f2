"""The README's recipe, in real Docker."""

import re

import pytest
from harness import ROOT, docker

pytestmark = [pytest.mark.outside, pytest.mark.full]


def test_the_recipe_prints_what_the_readme_shows():
    docker.require()
    recipe, shown = re.search(
        r"(docker run .*?)```\s+```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    ).groups()
    recipe = recipe.replace(" debian ", f" --network none {docker.IMAGE} ")

    def run(command):
        return docker.run_client("sh", "-c", command, cwd=ROOT).stdout

    assert "No space left on device" in run(recipe.replace("-e LD_PRELOAD=/libshmspill.so", ""))
    assert run(recipe) == shown
