"""The entrypoint and `shmspill enable` in real Docker: the processes that a variable does not reach."""

import json
import os
import re
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import Missing, docker, nccl, supplies
from harness.box import eventually
from harness.docker import NCCL, call
from harness.roots import COPY, ENTRYPOINT, FOLDER, ship

pytestmark = pytest.mark.outside

SHIPPED = f"{FOLDER}/libshmspill.so"
SEGMENT = f"{FOLDER}/segment"
# The recipe that reaches only the job.
EXPORT = "sh", "-c", f'export LD_PRELOAD={SHIPPED}; exec "$@"', "-"


@pytest.fixture
def folder(containers, tmp_path):
    """What is mounted at /opt/shmspill. It has no command."""
    folder = ship(tmp_path / "shmspill", has_command=False)
    shutil.copy(supplies.build(Path(__file__).with_name("segment.c")), folder)
    return folder


def mounting(folder):
    return "-v", f"{folder}:{FOLDER}:ro"


def wait_until_ready(name, starts=1):
    assert eventually(lambda: call("logs", name).stdout.count("ready\n") == starts, 60), call("logs", name).stdout


def test_the_entrypoint_rescues_nccl_and_passes_on_every_variable(containers, folder):
    options = *mounting(folder), "--entrypoint", ENTRYPOINT
    nccl.assert_fails_then_splits(containers.run((), *NCCL, 4, 4), containers.run(options, *NCCL, 4, 4))
    variables = "-e", "LD_PRELOAD=libm.so.6", "-e", "discovery.type=single-node"
    kept = containers.run((*options, *variables), "printenv", "LD_PRELOAD", "discovery.type")
    assert kept.stdout == "libm.so.6\nsingle-node\n"


SAVERS = {
    "cp": "cp -r $from $to",
    "mv": "mv $from $to",
    "tar": "mkdir $to && tar -C $from -cf - . | tar -C $to -xf -",
    "rsync": f"LD_LIBRARY_PATH={FOLDER}/rsync {FOLDER}/rsync/rsync -a $from/ $to",
}
CALLERS = {"exec": "sh -c", "su": "su - -c", "env": "env -i sh -c"}


def add_rsync(folder):
    """The image has none, so it gets this machine's, with its libraries."""
    rsync = supplies.tool("rsync", "rsync")
    (folder / "rsync").mkdir()
    for file in rsync, *re.findall(r"=> (\S+)", subprocess.check_output(["ldd", rsync], text=True)):
        if Path(file).name != "libc.so.6":
            shutil.copy(file, folder / "rsync")


@pytest.mark.parametrize("start, is_saved", [(EXPORT, False), ((ENTRYPOINT,), True)], ids=["export", "entrypoint"])
def test_whoever_saves_a_spilled_file_gets_its_bytes(containers, folder, tmp_path, start, is_saved):
    add_rsync(folder)
    (folder / "weights").write_bytes(weights := os.urandom(100_000))
    (saved := tmp_path / "saved").mkdir()
    cases = [(saver, caller) for saver in SAVERS for caller in CALLERS]
    names = [f"{saver}-{caller}" for saver, caller in cases]
    job = f"for name; do mkdir /dev/shm/$name; cp {FOLDER}/weights /dev/shm/$name; done; echo ready; exec sleep inf"
    # Only the job has the setting.
    command = *start, "env", "SHMSPILL_NAMES=**", "SHMSPILL_LOG=info", "sh", "-c", job, "-", *names
    container = containers.start((*mounting(folder), "-v", f"{saved}:/saved"), *command)
    wait_until_ready(container)
    assert call("logs", container).stdout.count("weights spilled to memfd") == len(cases)
    script = "".join(
        f"{CALLERS[caller]} 'from=/dev/shm/{name} to=/saved/{name}; {SAVERS[saver]}'\n"
        for name, (saver, caller) in zip(names, cases, strict=True)
    )
    assert call("exec", container, "sh", "-ec", script).stdout == ""
    call("kill", container)
    files = [saved / name / "weights" for name in names]
    if is_saved:
        assert [file for file in files if file.is_symlink() or file.read_bytes() != weights] == []
    else:
        assert all(file.is_symlink() and not file.exists() for file in files)


def start_server(containers, options, *start):
    health = f"--health-cmd={SEGMENT} check", "--health-interval=300ms", "--health-timeout=60s", "--health-retries=1"
    name = containers.start((*options, *health), *start, SEGMENT, "serve")
    wait_until_ready(name)
    return name


def wait_for_health(name, status, words=""):
    def last_check():
        health = json.loads(call("inspect", "--format={{json .State.Health}}", name).stdout)
        return health["Status"], "".join(check["Output"] for check in (health["Log"] or [])[-1:])

    def is_there():
        now, said = last_check()
        return now == status and words in said

    assert eventually(is_there, 60), last_check()


def restart(name):
    starts = call("logs", name).stdout.count("ready\n")
    call("restart", "-t", 0, name)
    wait_until_ready(name, starts + 1)
    wait_for_health(name, "healthy")
    call("exec", name, SEGMENT, "check")


def test_a_health_check_attaches_a_spilled_segment_and_the_container_restarts(containers, folder):
    wait_for_health(
        bare := start_server(containers, mounting(folder), *EXPORT), "unhealthy", "levels of symbolic links"
    )
    call("kill", bare)
    name = start_server(containers, mounting(folder), ENTRYPOINT)
    wait_for_health(name, "healthy")
    restart(name)
    with open(folder / "libshmspill.so", "ab") as library:
        library.write(b"a newer version")
    restart(name)
    assert call("exec", name, "sh", "-c", f"cmp {SHIPPED} {COPY} && cat /etc/ld.so.preload").stdout == f"{COPY}\n"
    assert call("logs", name).stdout == "ready\n" * 3


@pytest.mark.parametrize("limit", ["--user=1234:1234", "--read-only"])
def test_where_etc_cannot_be_written_the_job_is_rescued_and_the_advice_reaches_the_rest(containers, folder, limit):
    ship(folder)
    options = *mounting(folder), limit
    name = start_server(containers, options, ENTRYPOINT)
    assert "levels of symbolic links" in call("exec", name, SEGMENT, "check", check=False).stdout
    refused = call("exec", name, f"{FOLDER}/shmspill", "enable", check=False)
    call("kill", name)
    (advice,) = {re.search(r"-e LD_PRELOAD=[\w/.]+", said)[0] for said in (call("logs", name).stdout, refused.stdout)}
    assert refused.returncode == 2
    name = start_server(containers, (*options, *advice.split()), ENTRYPOINT)
    wait_for_health(name, "healthy")
    restart(name)
    assert call("logs", name).stdout == "ready\n" * 2


@pytest.mark.parametrize("shared", ["", "ld.so.preload"], ids=["etc", "the list"])
def test_what_is_mounted_from_the_host_is_not_changed(containers, folder, tmp_path, shared):
    ship(folder)
    (etc := tmp_path / "etc").mkdir()
    before = {"ld.so.preload": "libm.so.6\n", "hosts": "", "hostname": "", "resolv.conf": ""}
    for name, text in before.items():
        (etc / name).write_text(text)
    options = *mounting(folder), "-v", f"{etc / shared}:{Path('/etc', shared)}"
    done = containers.run(options, ENTRYPOINT, "sh", "-c", f"printenv LD_PRELOAD; {FOLDER}/shmspill enable")
    assert done.returncode == 2 and "is mounted from elsewhere" in done.stdout and done.stdout.endswith(f"{SHIPPED}\n")
    assert {file.name: file.read_text() for file in etc.iterdir()} == before


def client_with_buildkit():
    """A client from 23 on needs the buildx plugin for it. Debian's older one may be later in PATH."""
    for client in filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path())):
        if "--secret" in docker.run_client("env", "DOCKER_BUILDKIT=1", client, "build", "--help").stdout:
            return client
    raise Missing("needs a Docker client with BuildKit (Debian package docker.io, or docker-buildx)")


@pytest.fixture
def image():
    yield (name := f"shmspill-test-{uuid.uuid4().hex[:12]}")
    call("rmi", "--force", name, check=False)


@pytest.fixture
def rust_image(tmp_path):
    """Its `cargo install` delivers the command that is built already. test_buildah.py runs the real one."""
    context = ship(tmp_path / "rust")
    (context / "cargo").write_text(
        '#!/bin/sh\nuntil [ "$1" = --root ]; do shift; done; install -Dt "$2/bin" /shmspill\n'
    )
    (context / "cargo").chmod(0o755)
    (context / "Dockerfile").write_text(f"FROM {docker.IMAGE}\nCOPY shmspill /\nCOPY cargo /usr/local/bin/\n")
    name = f"shmspill-test-{uuid.uuid4().hex[:12]}"
    call("build", "--network=none", f"--label={name}", "-t", name, context)
    yield name
    # The classic builder leaves the first stage behind, with no name but with this label.
    call("image", "prune", "--force", "--all", f"--filter=label={name}", check=False)


@pytest.mark.parametrize("builder", ["classic", "BuildKit"])
def test_the_manuals_dockerfile_preloads_any_user_on_a_read_only_root(image, containers, rust_image, folder, builder):
    (folder / "Dockerfile").write_text(docker.manuals_dockerfile(rust_image, docker.IMAGE))
    client = ("DOCKER_BUILDKIT=1", client_with_buildkit()) if builder == "BuildKit" else ("DOCKER_BUILDKIT=0", "docker")
    built = docker.run_client("env", *client, "build", "--no-cache", "--network=none", "-t", image, folder)
    assert built.returncode == 0 and ("Step 1/" in built.stdout) == (builder == "classic"), built.stdout
    options = *mounting(folder), "--user=1234:1234", "--read-only", "--cap-drop=ALL"
    assert "No space left on device" in containers.run(options, SEGMENT, "serve").stdout
    job = f"env -i {SEGMENT} serve | {{ head -1; env -i {SEGMENT} check && echo attached; kill $$; }} & wait"
    done = containers.run((*options, "--init"), "sh", "-c", job, image=image)
    assert done.stdout == "ready\nattached\n"
