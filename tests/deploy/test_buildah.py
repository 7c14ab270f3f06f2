"""The manual's Dockerfile and `shmspill enable` under Buildah, which is also Podman's builder."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import COMMAND, ROOT, docker, nccl, supplies
from harness.buildah import DEBIAN, Buildah
from harness.roots import COPY
from harness.sources import repository

RUST = "localhost/rust"
ENABLED = "localhost/enabled"


@pytest.fixture
def buildah():
    return Buildah()


@pytest.fixture
def job():
    return [f"--volume={mount}" for mount in docker.job_mounts()]


@pytest.fixture
def remote():
    """What the build would download: the repository, and the crates. The confined root can read it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        repository(folder / "repository")
        subprocess.run(["cargo", "vendor", "--quiet", "--locked", folder / "crates"], cwd=ROOT, check=True)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


@pytest.fixture
def toolchain():
    return supplies.fetch("rust-aarch64")


def test_the_manuals_dockerfile_builds_from_the_repositorys_address_and_rescues_nccl(
    box, buildah, remote, toolchain, job
):
    # The substitute for the official image has the same Rust, with a C compiler, from a folder that is mounted.
    (version,) = re.findall(r"FROM rust:([\d.]+)", (ROOT / "docs/deploying.md").read_text())
    assert box.ok(toolchain / "bin/rustc", "--version").stdout.startswith(f"rustc {version}")
    buildah.start(box)
    # Git takes no repository of another user.
    source = shutil.copytree(remote / "repository", box.tmp / "repository")
    crates = f'source.crates-io.replace-with = "local"\\nsource.local.directory = "{remote}/crates"\\n'
    rust = f"""
        FROM {DEBIAN}
        ENV PATH={toolchain}/bin:/usr/local/bin:/usr/bin CARGO_HOME=/cargo
        RUN ln -s {toolchain}/bin/x86_64-conda-linux-gnu-cc /usr/local/bin/cc
        RUN mkdir /cargo && printf '{crates}' >/cargo/config.toml
    """
    built = buildah.build(rust, RUST)
    assert built.returncode == 0, built.stdout

    mounts = (f"--volume={folder}:{folder}:ro" for folder in (toolchain, remote, source))
    built = buildah.build(docker.manuals_dockerfile(RUST, DEBIAN), ENABLED, f"--build-arg=url=file://{source}", *mounts)
    assert built.returncode == 0, built.stdout[-4000:]
    options = *job, "--user=1234:1234"
    nccl.assert_fails_then_splits(
        *(buildah.run(image, options, "env", "-i", *docker.NCCL, 4, 4) for image in (DEBIAN, ENABLED))
    )

    command = "/usr/local/bin/shmspill"
    built = buildah.build(f"FROM {DEBIAN}\nCOPY --from={ENABLED} {command} {command}\n", "localhost/copied")
    assert built.returncode == 0, built.stdout
    done = buildah.run("localhost/copied", (), "sh", "-c", "shmspill --version && cat /proc/self/maps")
    assert done.returncode == 0 and COPY not in done.stdout, done.stdout


def enable(buildah, words, *options):
    mount = f"--volume={shutil.copy(COMMAND, buildah.box.tmp)}:/usr/local/bin/shmspill:ro"
    return buildah.build(
        f"FROM {DEBIAN}\nRUN shmspill {words}\nRUN grep {COPY} /proc/self/maps", ENABLED, mount, *options
    )


def test_enable_knows_a_build_that_has_only_a_chroot(box, buildah):
    """That is how Buildah runs inside another container."""
    buildah.start(box)
    built = enable(buildah, "enable", "--isolation=chroot")
    assert built.returncode == 0, built.stdout


def test_with_the_vfs_driver_enable_asks_for_force(box, buildah):
    buildah.start(box, "vfs")
    refused = enable(buildah, "enable")
    assert refused.returncode != 0 and "Pass --force" in refused.stdout, refused.stdout
    built = enable(buildah, "enable --force")
    assert built.returncode == 0, built.stdout
