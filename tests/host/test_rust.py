"""The tests that cargo runs. They are started from here so that they build while the others wait."""

import os
import subprocess

import pytest
from harness import LIBRARY, ROOT

pytestmark = pytest.mark.outside


@pytest.mark.xdist_group("cargo")
# The command's take over a minute to build and run.
@pytest.mark.parametrize("package", ["spill", "keeper", pytest.param("shmspill", marks=pytest.mark.full)])
def test_unit_tests(package):
    # With EMBED_LIBRARY, the command's build script does not build the library once more.
    env = {**os.environ, "EMBED_LIBRARY": str(LIBRARY)}
    subprocess.run(["cargo", "test", "--locked", "--package", package], cwd=ROOT, env=env, check=True)
