"""The packaged library in real Docker, with its default seccomp, capabilities and 64 MB."""

import shutil
import tempfile

import pytest
from harness import MIB, ROOT, docker, nccl
from harness.box import eventually
from harness.docker import NCCL, call

pytestmark = pytest.mark.outside

LOCKED_DOWN = "--user", "1234:1234", "--read-only", "--cap-drop", "ALL", "--security-opt", "no-new-privileges"


@pytest.mark.parametrize("options", [(), LOCKED_DOWN], ids=["default", "locked down"])
@pytest.mark.parametrize("under", [(), ("sh", "-c", '"$@"; exit', "-")], ids=["as PID 1", "under a shell"])
def test_one_mounted_file_and_one_variable(containers, options, under):
    runs = (containers.run((*options, *more), *under, *NCCL, 4, 4) for more in ((), docker.preload()))
    nccl.assert_fails_then_splits(*runs)


def test_the_process_that_spills_is_pid_1(containers):
    script = "f=/dev/shm/vllm_ec_a.mmap && exec 3<>$f && echo $$ >&3 && fallocate -l 100M $f && head -1 $f"
    assert containers.run((), "bash", "-c", script).returncode != 0
    assert containers.run(docker.preload(), "bash", "-c", script).stdout == "1\n"


def test_from_docker_exec(containers):
    names = (containers.start(options, "sleep", "inf") for options in ((), docker.preload()))
    nccl.assert_fails_then_splits(*(call("exec", name, *NCCL, 4, 4, check=False) for name in names))


def pod(containers):
    """The options to join a new pod, whose /dev/shm and tmpfs volume, /spill, outlast its containers."""
    volume = "dst=/spill,volume-opt=type=tmpfs,volume-opt=device=tmpfs,volume-opt=o=size=50m"
    holder = containers.start(("--ipc", "shareable", "--mount", f"type=volume,{volume}"), "sleep", "inf")
    return "--ipc", f"container:{holder}", "--volumes-from", holder


def test_ranks_in_two_containers_of_one_pod_attach_to_each_other(containers):
    def start(options, first):
        return containers.start(options, *NCCL, 2, 4, "/dev/shm/board", first, 4)

    bare = start(pod(containers), 0)
    assert call("wait", bare).stdout != "0\n" and "No space left on device" in call("logs", bare).stdout
    options = *pod(containers), *docker.preload()
    names = start(options, 0), start(options, 2)
    for name in names:
        assert call("wait", name).stdout == "0\n", call("logs", name).stdout
    logs = [call("logs", name).stdout for name in names]
    nccl.assert_split("".join(logs))
    assert [nccl.places(log).total() for log in logs] == [8, 8]


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_a_container_killed_and_restarted_on_a_surviving_shm(containers, backing):
    restarts = 50
    # One rank of two makes 38 MB of segments, and waits for its peer.
    command = "sh", "-c", f"rm -f /board; exec {' '.join(NCCL)} 1 4 /board 0 2"

    def restart(name, starts):
        assert eventually(lambda: call("logs", name).stdout.count("created") == starts), call("logs", name).stdout
        call("kill", name)
        call("wait", name)
        call("start", name)

    bare = containers.start(pod(containers), *command)
    restart(bare, 1)
    assert call("wait", bare).stdout != "0\n" and "No space left on device" in call("logs", bare).stdout

    folder = ("-e", "SHMSPILL_DIR=/spill") * (backing == "tmpfs")
    # The segments fit at first, and those that stay in /dev/shm are left behind, as they are without the library.
    spill_all = "-e", "SHMSPILL_MIN_FREE=1G"
    name = containers.start((*pod(containers), *docker.preload(), *folder, *spill_all), *command)
    for starts in range(1, restarts + 1):
        restart(name, starts)
    assert eventually(lambda: call("logs", name).stdout == "created\n" * (restarts + 1)), call("logs", name).stdout
    entries = call("exec", "--env=LD_PRELOAD=", name, "ls", "-A", "/dev/shm").stdout.split()
    # Beside the names are a keeper's folder and the link to it, or else an anchor for each.
    assert len(entries) == 4 + {"memfd": 2, "tmpfs": 4}[backing], entries
    assert len(call("exec", name, "ls", "-A", "/spill").stdout.split()) == {"memfd": 0, "tmpfs": 4}[backing]


def test_past_the_memory_limit_there_is_an_error_and_no_oom_kill(containers):
    done = containers.run(("--memory", "200m", "--memory-swap", "200m", *docker.preload()), *NCCL, 8, 4)
    assert "No space left on device" in done.stdout, done.stdout
    assert "is left of 200 MiB. Raise the container's memory limit" in done.stdout
    assert call("inspect", "--format={{.State.OOMKilled}}", containers.names[-1]).stdout == "false\n"


def test_a_container_full_of_page_cache_is_not_refused(containers):
    usage = "cat /sys/fs/cgroup/memory.current /sys/fs/cgroup/memory/memory.usage_in_bytes 2>/dev/null"
    script = f'dd if=/dev/zero of=/data/file bs=1M count=500 conv=fsync status=none; {usage}; exec "$@"'
    data = tempfile.mkdtemp(dir=ROOT / "target")
    try:
        options = "--memory", "300m", "--memory-swap", "300m", "-v", f"{data}:/data", *docker.preload()
        done = containers.run(options, "sh", "-c", script, "-", *NCCL, 4, 4)
    finally:
        shutil.rmtree(data)
    # That leaves less than the 147 MiB of segments. A busy host takes some of the cache back.
    assert int(done.stdout.split()[0]) > 200 * MIB
    assert done.returncode == 0, done.stdout
    nccl.assert_split(done.stdout)
