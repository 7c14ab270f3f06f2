"""shmspill run and path."""

import re
import shutil
from pathlib import Path

import pytest
from harness import COMMAND, LIBRARY, nccl, sandbox


def test_run_rescues_nccl(box, release):
    assert "No space left on device" in box.fails(*release.command())
    box.shm("64m")
    done = box.ok(COMMAND, "run", "--dir", box.folder(), "--", *release.command())
    nccl.assert_split(done.stdout, "tmpfs")


def test_run_keeps_what_is_preloaded_and_adds_itself_once(box):
    done = box.ok(COMMAND, "run", "--", COMMAND, "run", "printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert done.stdout == f"libm.so.6:{LIBRARY}\n" == "libm.so.6:" + box.ok(COMMAND, "path").stdout


@pytest.mark.parametrize("stale", ["/nowhere/libshmspill.so", "libshmspill.so", "{tmp}/libshmspill-damaged.so"])
def test_run_replaces_a_library_that_cannot_be_loaded(box, stale):
    (box.tmp / "libshmspill-damaged.so").write_text("not a library")
    env = {"LD_PRELOAD": f"{stale.format(tmp=box.tmp)} libm.so.6", "SHMSPILL_LOG": "info"}
    job = "bash", "-c", "printenv LD_PRELOAD; : <>/dev/shm/vllm_ec_a.mmap"
    assert " spilled to " not in box.ok(*job, env=env).stderr
    box.shm("64m")
    done = box.ok(COMMAND, "run", "--", *job, env=env)
    assert done.stdout == f"libm.so.6:{LIBRARY}\n"
    assert " spilled to " in done.stderr and "which cannot be loaded" in done.stderr


def test_run_keeps_another_copy_of_the_library_and_makes_its_path_absolute(box):
    copy = shutil.copy(LIBRARY, box.tmp / "fix.so")
    for given in copy, "./fix.so":
        done = box.ok(COMMAND, "run", "env", "--chdir=/", "printenv", "LD_PRELOAD", env={"LD_PRELOAD": given})
        assert (done.stdout, done.stderr) == (f"{copy}\n", "")


def test_options_set_their_variables_over_the_environment(box):
    values = {
        "mode": "always",
        "min-free": "2G",
        "dir": "/a",
        "names": "x*",
        "hugepages": "off",
        "report-free": "on",
        "log": "info",
    }
    said = box.ok(
        COMMAND, "run", *(f"--{key}={value}" for key, value in values.items()), "env", env={"SHMSPILL_MODE": "off"}
    )
    for key, value in values.items():
        assert f"SHMSPILL_{key.upper().replace('-', '_')}={value}\n" in said.stdout


@pytest.mark.parametrize(
    "options, env, mistake",
    [
        ((), {"SHMSPILL_NAME": "a"}, "SHMSPILL_NAME is not a setting, and is ignored; did you mean SHMSPILL_NAMES?"),
        ((), {"SMHSPILL_LOG": "info"}, "did you mean SHMSPILL_LOG?"),
        ((), {"SHMSPILL_MODE": "alwys"}, 'SHMSPILL_MODE="alwys" is not valid'),
        ((), {"SHMSPILL_NAMES": "/data/**"}, "has the absolute path /data/**"),
        (("--names=/data/**",), {}, "has the absolute path /data/**"),
        (("--mode=always", "--names=/dev/shm/a/**,/b"), {"SHMSPILL_MODE": "alwys", "_SHMSPILL_RESTARTED": 1}, None),
    ],
)
def test_run_names_a_mistake_in_the_settings_and_goes_on(box, options, env, mistake):
    done = box.ok(COMMAND, "run", *options, "echo", "ran", env=env)
    assert done.stdout == "ran\n" and [mistake in line for line in done.stderr.splitlines()] == [True] * bool(mistake)


@pytest.mark.parametrize("flag, is_static", [("-static", True), ("-static-pie", True), ("-pie", False)])
def test_run_says_when_a_program_is_static_and_still_runs_it(box, flag, is_static):
    (box.tmp / "main.c").write_text("int main(void) { return 7; }")
    box.ok("cc", flag, "main.c", "-o", "program")
    (box.tmp / "wrapper").write_text(f"#! {box.tmp}/program -x\n")
    (box.tmp / "wrapper").chmod(0o755)
    for command in "./program", "program", "wrapper":
        done = box.run(COMMAND, "run", command, env={"PATH": f"/usr/bin:{box.tmp}"})
        assert (done.returncode, "program is static, and cannot load" in done.stderr) == (7, is_static)


def test_run_does_not_take_the_loader_for_a_static_program(box):
    loader = re.search(r"/\S+/ld-linux\S+", Path("/proc/self/maps").read_text())[0]
    done = box.ok(COMMAND, "run", loader, "/bin/cat", "/proc/self/maps")
    assert "libshmspill" in done.stdout and done.stderr == ""


def test_run_becomes_the_command_and_leaves_its_arguments_alone(box):
    script = 'echo $$ >pid; printf "%s|" "$@" >arguments; exit 7'
    process = box.start(COMMAND, "run", "sh", "-c", script, "-", "--log", "$(x) y", "--help", "--", "\udcff")
    assert process.wait() == 7 and int((box.tmp / "pid").read_text()) == process.pid
    assert (box.tmp / "arguments").read_bytes() == b"--log|$(x) y|--help|--|\xff|"


@pytest.mark.parametrize(
    "words, status, message",
    [
        (("run", "--", "no-such-program"), 127, "cannot run no-such-program"),
        (("run", "--", "/etc/passwd"), 126, "Permission denied"),
        (("run", "--min-free", "lots", "true"), 2, "use auto, or a size such as 512M"),
        (("run", "--mod", "always", "true"), 2, "--mode"),
        (("run",), 2, "<COMMAND>"),
        (("docter",), 2, "doctor"),
        (("doctor", "--log", "/nowhere"), 2, "cannot read /nowhere: No such file"),
    ],
)
def test_errors_have_a_message_and_an_exit_status(box, words, status, message):
    done = box.run(COMMAND, *words)
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr


@pytest.mark.parametrize("home", ["usable", "read-only", "noexec", "with a space"])
def test_a_command_on_its_own_unpacks_the_library(box, home):
    alone, folder = shutil.copy(COMMAND, box.folder()), box.folder()
    flag = {"read-only": sandbox.READ_ONLY, "noexec": sandbox.NO_EXEC}.get(home, 0)
    sandbox.mount("", folder, flags=sandbox.REMOUNT | flag)
    env = {"HOME": folder / "my home" if home == "with a space" else folder}
    path = Path(box.ok(alone, "path", env=env).stdout.strip())
    assert path.is_relative_to(folder) == (home == "usable")
    path.write_bytes(b"damaged")
    done = box.ok(alone, "run", "--log=info", "bash", "-c", ": <>/dev/shm/vllm_ec_a.mmap", env=env)
    assert done.stderr == "shmspill: /dev/shm/vllm_ec_a.mmap spilled to memfd\n"


def test_a_library_planted_beside_the_command_is_not_used(box):
    alone = shutil.copy(COMMAND, box.tmp)
    box.ok("touch", box.tmp / "libshmspill.so", user=1234)
    assert ".cache" in box.ok(alone, "path").stdout
