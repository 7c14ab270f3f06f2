"""GitHub's workflows cannot run here, so this only reads them."""

import re

import pytest
import yaml
from harness import ROOT

pytestmark = pytest.mark.outside


def test_they_pin_a_rust_that_the_project_supports():
    oldest = re.search(r'rust-version = "1\.(\d+)"', (ROOT / "Cargo.toml").read_text())[1]
    job = yaml.safe_load((ROOT / ".github/workflows/test.yml").read_text())["jobs"]["test"]
    pinned = re.fullmatch(r"1\.(\d+)\.\d+", job["env"]["RUSTUP_TOOLCHAIN"])
    assert pinned and int(pinned[1]) >= int(oldest)
    installed = re.findall(r"rustup toolchain install (\S+)", "".join(step.get("run", "") for step in job["steps"]))
    assert installed == ['"$RUSTUP_TOOLCHAIN"']
