"""What scripts/package builds, and the ways of installing the command."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from harness import COMMAND, ROOT, nccl, supplies
from harness.box import in_box
from harness.sources import repository


@pytest.fixture(scope="module")
def dist():
    return supplies.packages()


@pytest.mark.outside
def test_checksums_cover_every_file(dist):
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=dist, text=True)
    assert len(checked.splitlines()) == len(os.listdir(dist)) - 1 == 6


@pytest.mark.outside
def test_one_architecture_can_be_built_alone_and_in_another_folder(dist, tmp_path):
    # Other tests are reading dist/, so this run gets its own.
    script = 'mount --bind "$0" dist && scripts/package aarch64'
    subprocess.run(["unshare", "--mount", "sh", "-c", script, tmp_path], cwd=ROOT, env=supplies.PACKAGING, check=True)
    assert {*os.listdir(tmp_path)} == {name for name in os.listdir(dist) if "x86_64" not in name}
    built = Path(supplies.PACKAGING["CARGO_TARGET_DIR"], "package-library/aarch64-unknown-linux-gnu/release")
    assert (built / "libshmspill.so").read_bytes() == (tmp_path / "libshmspill-aarch64.so").read_bytes()


@pytest.mark.outside
def test_an_unknown_architecture_is_refused_and_the_old_files_stay(dist):
    done = subprocess.run([ROOT / "scripts/package", "x86_64", "arm64"], capture_output=True, text=True)
    assert done.returncode == 2 and "'arm64' is neither" in done.stderr and (dist / "SHA256SUMS").exists()


@pytest.mark.outside
@pytest.mark.parametrize("arch, machine", [("x86_64", "X86-64"), ("aarch64", "AArch64")])
def test_the_files_are_small_and_need_only_glibc_2_17(dist, tmp_path, arch, machine):
    library = dist / f"libshmspill-{arch}.so"
    assert library.stat().st_size < 500_000
    with zipfile.ZipFile(next(dist.glob(f"*manylinux2014_{arch}*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert next(tmp_path.glob("*.data/data/lib/libshmspill.so")).read_bytes() == library.read_bytes()
    for file in library, next(tmp_path.glob("*.data/scripts/shmspill")):
        about = subprocess.check_output(["readelf", "-hdVW", file], text=True)
        assert machine in about and "libgcc_s" not in about
        assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", about)) <= 17


@pytest.mark.outside
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_wheel_keeps_its_name_and_paths(dist, arch):
    version = subprocess.check_output([COMMAND, "--version"], text=True).split()[1]
    with zipfile.ZipFile(dist / f"shmspill-{version}-py3-none-manylinux2014_{arch}.manylinux_2_17_{arch}.whl") as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
    module = {f"shmspill/{path.name}" for path in (ROOT / "python/shmspill").iterdir() if path.is_file()}
    data = {f"shmspill-{version}.data/{path}" for path in ("scripts/shmspill", "data/lib/libshmspill.so")}
    assert files == module | data and "shmspill/py.typed" in files


@pytest.fixture
def prefix(way, tmp_path):
    """Where shmspill has been installed, from a source that is then gone."""
    prefix, source = tmp_path / "prefix", repository(tmp_path / "source")
    pip = sys.executable, "-m", "pip", "--python", prefix / "bin/python", "install", "--no-cache-dir"
    if way == "cargo install":
        command = "cargo", "install", "--locked", "--git", source.as_uri(), "--root", prefix, "shmspill"
    else:
        venv.create(prefix, symlinks=True)
        if way == "wheel":
            command = *pip, "--no-index", "--find-links", supplies.packages(), "shmspill"
        else:
            command = *pip, "." if way == "pip install ." else f"git+{source.as_uri()}"
    # Other people's crates are built once. Ours are removed, or cargo would take an earlier test's for fresh.
    env = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target/installs")}
    ours = "-p", "shmspill", "-p", "shmspill-preload", "-p", "spill"
    subprocess.run(["cargo", "clean", "--release", *ours], cwd=source, env=env, check=True)
    subprocess.run(command, cwd=source if way == "pip install ." else tmp_path, env=env, check=True)
    assert subprocess.check_output(["git", "-C", source, "status", "--porcelain"]) == b""
    shutil.rmtree(source)
    return prefix


@pytest.mark.full
@pytest.mark.xdist_group("installs")
@pytest.mark.parametrize("way", ["wheel", "pip install .", "pip install git+URL", "cargo install"])
def test_each_way_of_installing_rescues_real_nccl(box, way, prefix, release):
    command, python = prefix / "bin/shmspill", prefix / "bin/python"
    assert "No space left on device" in box.fails(*release.command())
    box.shm("64m")
    nccl.assert_split(box.ok(command, "run", "--", *release.command()).stdout)
    path = Path(box.ok(command, "path").stdout.strip())
    assert path.is_file() and not path.is_relative_to(ROOT)
    box.ok(command, "doctor")
    if way != "cargo install":
        assert path == prefix / "lib/libshmspill.so"
        script = "import shmspill, subprocess, sys; shmspill.activate(); subprocess.run(sys.argv[1:], check=True)"
        nccl.assert_split(box.ok(python, "-c", script, *release.command()).stdout)
        assert box.ok(python, "-m", "shmspill", "path").stdout == f"{path}\n"


@pytest.mark.outside
def test_the_demo_shows_a_failure_and_then_a_pass(release):
    in_box(lambda box: None)  # Skips where there can be no sandbox.
    said = subprocess.check_output([ROOT / "scripts/demo"], text=True)
    assert re.search("No space left on device.*FAILED.*spilled to memfd.*PASSED", said, re.DOTALL)
