"""The Python module, in scripts."""

import json
import re
import shutil
import sys
import venv

import pytest
from harness import COMMAND, LIBRARY, PROGRAMS, ROOT, supplies
from harness.box import PRELOAD

ACTIVATE = "import shmspill; shmspill.activate()"
SITE = f"lib/python3.{sys.version_info.minor}/site-packages"


def install(prefix):
    """Lays this build out as the wheel does. test_packages.py installs the wheel itself."""
    venv.create(prefix, symlinks=True)
    shutil.copytree(ROOT / "python/shmspill", prefix / SITE / "shmspill")
    shutil.copy(COMMAND, prefix / "bin")
    shutil.copy(LIBRARY, prefix / "lib")
    return prefix / "bin/python"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return install(tmp_path_factory.mktemp("prefix"))


def script(box, text, name="train.py"):
    (box.tmp / name).write_text(text)
    return name


def libm():
    """A library that is harmless to preload."""
    return next(path for path in open("/proc/self/maps").read().split() if "/libm.so" in path)


def piped(text):
    """A command that runs another with `text` in a pipe on its standard input."""
    return "sh", "-c", 'printf %s "$0" | "$@"', text


STARTS = {
    "script": ["job/activates.py"],
    "flags": ["-uB", "-W", "error::EncodingWarning", "-Xutf8", "-X", "faulthandler", "--", "job/activates.py"],
    "isolated": ["-I", "job/activates.py"],
    "module": ["-m", "job.activates"],
    "joined flags": ["-umjob.activates"],
    "code": ["-c", (PROGRAMS / "activates.py").read_text()],
    "folder": ["job"],
}


@pytest.mark.parametrize("start", STARTS)
def test_a_program_is_rescued_and_is_started_as_it_was(box, python, start):
    (box.tmp / "job").mkdir()
    for name in "activates.py", "__main__.py":
        shutil.copy(PROGRAMS / "activates.py", box.tmp / "job" / name)
    command = *piped("some\ninput"), "python", *STARTS[start], "two words", "", "-c"
    env = {"PATH": f"{python.parent}:/usr/bin:/bin"}
    assert "the worker ended with -7" in box.fails(*command, env={**env, "CONTROL": 1})
    box.shm("2g")
    native = json.loads(box.ok(*command, env={**env, "CONTROL": 1}).stdout)
    box.shm("64m")
    assert json.loads(box.ok(*command, env=env).stdout) == native and native["input"] == "some\ninput"


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_import_the_script_again_are_rescued(box, python, method):
    command = python, PROGRAMS / "activates.py"
    assert "the worker ended with -7" in box.fails(*command, env={"START": method, "CONTROL": 1})
    box.ok(*command, env={"START": method})


def test_a_call_at_the_top_is_silent_and_keeps_the_pid_and_the_exit_status(box, python):
    name = script(box, f"import os\n{ACTIVATE}\nprint(os.getpid(), shmspill.is_active())\nraise SystemExit(7)")
    done = box.run("sh", "-c", 'echo $$; exec "$@"', "sh", python, name)
    pid = done.stdout.split()[0]
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{pid}\n{pid} True\n", "")


def test_earlier_code_runs_twice_with_a_notice_and_loses_no_output(box, python):
    code = f"import ctypes; print('python'); ctypes.CDLL(None).puts(b'c'); {ACTIVATE}; shmspill.activate()"
    done = box.ok(python, "-c", code)
    assert sorted(done.stdout.split()) == ["c", "c", "python", "python"]
    assert done.stderr.count("the code before activate() runs again") == 1


def test_settings_and_an_existing_preload_reach_the_new_process(box, python):
    folder = box.folder()
    code = f"""
import os, pathlib, shmspill
shmspill.activate(dir=[pathlib.Path("{folder}")], names=["mine*", "!x"], min_free=1 << 31, hugepages=False, mode="always")
print(os.environ["LD_PRELOAD"], os.environ["SHMSPILL_LOG"], "libjunk" in open("/proc/self/maps").read())
print(os.readlink(f"/proc/self/fd/{{os.open('/dev/shm/mine', os.O_CREAT | os.O_RDWR)}}"))
"""
    shutil.copy(libm(), box.tmp / "libjunk.so")
    done = box.ok(python, "-W", "error", "-c", code, env={"LD_PRELOAD": box.tmp / "libjunk.so", "SHMSPILL_LOG": "off"})
    variables, place = done.stdout.splitlines()
    assert variables == f"{box.tmp}/libjunk.so:{python.parents[1]}/lib/libshmspill.so off True"
    assert place.startswith(f"{folder}/")


@pytest.mark.parametrize(
    "settings, error",
    [
        ("mode='sometimes'", "ValueError: mode='sometimes' is not valid: use auto, always or off"),
        ("min_free=-1", "ValueError: min_free=-1 is not valid: use auto, or a size such as"),
        ("dir='relative'", "ValueError: dir='relative' is not valid: use up to 8 absolute paths"),
        ("dir=['/a:/b']", "ValueError: dir=['/a:/b'] is not valid: an item cannot contain ':'"),
        ("names='a\\0'", "cannot contain a NUL"),
        ("names=3", "TypeError: names=3 is not valid"),
        ("min_free=1.5", "TypeError: min_free=1.5 is not valid"),
        ("minfree='1G'", "unexpected keyword argument 'minfree'"),
    ],
)
def test_a_bad_setting_is_an_error_and_nothing_restarts(box, python, settings, error):
    for env in {}, PRELOAD:
        done = box.run(python, "-c", f"import shmspill; print('ran'); shmspill.activate({settings})", env=env)
        assert done.stdout == "ran\n" and error in done.stderr


def test_there_is_an_argument_for_each_option_of_the_command(box, python):
    options = re.findall(r"Sets SHMSPILL_(\w+)", box.ok(COMMAND, "run", "--help").stdout)
    arguments = box.ok(python, "-c", "import shmspill; print(*shmspill.activate.__kwdefaults__)").stdout
    assert arguments.upper().split() == options


def test_when_active_with_the_same_settings_it_does_nothing(box, python):
    code = "import shmspill; print('ran'); shmspill.activate(names='a')"
    done = box.ok(python, "-c", code, env={**PRELOAD, "SHMSPILL_NAMES": "a"})
    assert (done.stdout, done.stderr) == ("ran\n", "")


def test_names_apply_under_run(box, python):
    save = "import pathlib; pathlib.Path('/dev/shm/saved').write_bytes(bytes(80 << 20))"
    under_run = COMMAND, "run", "--", python, "-W", "error", "-c"
    assert "No space left" in box.fails(*under_run, f"import shmspill; shmspill.activate(); {save}")
    box.shm("64m")
    assert box.ok(*under_run, f"import shmspill; shmspill.activate(names='saved'); {save}").stderr == ""


@pytest.mark.parametrize(
    "before, reason, kept",
    [
        ("log = open('log', 'w')", "is open for writing", "None"),
        ("shmspill.activate(names='b')", "restarted once", "b"),
    ],
)
def test_when_active_a_restart_that_is_not_safe_is_only_a_warning(box, python, before, reason, kept):
    code = f"import os, shmspill; {before}; shmspill.activate(names='a'); print(os.getenv('SHMSPILL_NAMES'))"
    done = box.ok(python, "-c", code, env=PRELOAD)
    assert (
        done.stdout == f"{kept}\n" and "active already and keeps its settings" in done.stderr and reason in done.stderr
    )


def test_is_active_believes_the_loader_and_not_the_variable(box, python):
    def is_active(preload="", before="pass"):
        code = f"import ctypes, os, shmspill; {before}; print(shmspill.is_active())"
        return box.ok(python, "-c", code, env={"LD_PRELOAD": preload}).stdout == "True\n"

    shutil.copy(LIBRARY, box.tmp / "renamed.so")
    assert is_active(LIBRARY) and is_active(box.tmp / "renamed.so") and is_active(LIBRARY, "os.environ.clear()")
    assert not is_active() and not is_active("/nowhere/libshmspill.so") and not is_active(f"libc.so.6:{LIBRARY}")
    assert not is_active(shutil.copy(libm(), box.tmp / "libshmspill-namesake.so"))
    assert not is_active(before="os.environ['LD_PRELOAD'] = shmspill.library_path()")
    assert not is_active(before="ctypes.CDLL(shmspill.library_path(), os.RTLD_GLOBAL)")
    stale = {"LD_PRELOAD": "/nowhere/libshmspill.so"}
    assert box.ok(python, "-c", f"{ACTIVATE}; print(shmspill.is_active())", env=stale).stdout == "True\n"


def test_a_library_that_does_not_load_is_an_error_and_not_a_loop(box):
    python = install(box.tmp / "prefix")
    (box.tmp / "prefix/lib/libshmspill.so").write_text("not a library")
    done = box.run(python, "-c", f"import os; os.environ.clear(); print('ran'); {ACTIVATE}")
    assert done.stdout == "ran\n" and re.search("RestartError.*does not load.*cannot be preloaded", done.stderr)


def test_a_program_that_drops_the_library_again_restarts_only_once(box, python):
    code = f"""
import os, sys
print("ran", flush=True)
if os.environ.pop("LD_PRELOAD", None):
    os.execv(sys.executable, sys.orig_argv)
{ACTIVATE}
"""
    done = box.run(python, "-c", code)
    assert done.stdout == "ran\n" * 3 and "it has restarted once" in done.stderr


def test_a_prefix_that_ld_preload_cannot_name_works(box):
    python = install(box.tmp / "my env")
    done = box.ok(python, "-c", f"{ACTIVATE}; print(shmspill.is_active(), shmspill.library_path())")
    assert done.stdout.startswith(f"True {box.tmp}/.cache/shmspill/libshmspill-")


def test_a_change_of_folder_after_the_import_is_undone(box, python):
    (box.tmp / "sub").mkdir()
    name = script(box, "import os, shmspill\nos.chdir('sub')\nshmspill.activate()\nprint(os.getcwd())")
    assert box.ok(python, name).stdout == f"{box.tmp}/sub\n"


IN_WORKER = """
import multiprocessing
def work():
    import shmspill; shmspill.activate()
if __name__ == "__main__":
    multiprocessing.get_context("{}").Process(target=work).start()
"""
DANGERS = {
    "thread": (
        "import threading, time; threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "threads",
    ),
    "child": ("import subprocess; subprocess.Popen(['sleep', '60'])", "a child process"),
    "raw child": ("import os, shmspill; os.posix_spawnp('sleep', ['sleep', '60'], os.environ)", "a child process"),
    "forked child": ("import os, time; os.fork() or time.sleep(60)", "a child process"),
    "fork": ("import os\nif os.fork(): os.wait(); os._exit(0)", "this is a worker"),
    "forked worker": (IN_WORKER.format("fork") + "raise SystemExit", "this is a worker"),
    "spawned worker": (IN_WORKER.format("spawn") + "    raise SystemExit\nelse: work()", "this is a worker"),
    "file": ("out = open('results', 'a')", "results is open for writing"),
    "socket": ("import socket; server = socket.create_server(('127.0.0.1', 0))", "a network connection"),
    "all input": ("import sys; sys.stdin.read()", "standard input has been read"),
    "input in a function": ("import sys\ndef load(): return sys.stdin.buffer.read()\nload()", "input has been read"),
    "a line": ("import fileinput; next(fileinput.FileInput())", "standard input has been read"),
    "a byte": ("import sys; vars(sys)['stdin'].buffer.read(1)", "standard input has been read"),
    "other folder": ("import os; os.chdir('/')", "the working folder changed"),
    "namesake": ("import os; os.mkdir('b'); os.chdir('b'); open('train.py', 'w').close()", "is now another file"),
}


@pytest.mark.parametrize("danger", DANGERS)
def test_it_refuses_a_restart_that_would_lose_something(box, python, danger):
    before, reason = DANGERS[danger]
    name = script(box, f"if __name__ == '__main__': print('ran', flush=True)\n{before}\n{ACTIVATE}")
    # The pipe's writer has ended by the time that Python starts.
    done = box.run("bash", "-c", 'exec 0< <(printf "a\\nb\\n"); wait $!; exec "$@"', "bash", python, name)
    assert done.stdout == "ran\n"
    assert re.search(f"shmspill.RestartError: .*{reason}.*Call shmspill.activate\\(\\) first", done.stderr), done.stderr


def test_it_refuses_a_module_whose_folder_has_changed(box, python):
    script(box, f"import os; os.chdir('/'); {ACTIVATE}")
    assert "the working folder has changed" in box.fails(python, "-m", "train")


def test_it_refuses_a_program_that_cannot_be_read_again(box, python):
    for words in [], ["-"], ["-W", "ignore"]:
        assert "the program came from standard input" in box.fails(*piped(ACTIVATE), python, *words)
    assert "/dev/stdin cannot be read again" in box.fails(*piped(ACTIVATE), python, "/dev/stdin")
    prompt = box.ok(*piped(f"kept = 5\n{ACTIVATE}\nprint(kept)\n"), python, "-i")
    assert prompt.stdout == "5\n" and "start it as `python -m shmspill run -- python`" in prompt.stderr


def test_what_the_shell_left_is_no_obstacle(box, python):
    """A child from before the exec, a log open for writing, and input that the shell has read to its end."""
    name = script(box, f"{ACTIVATE}; print(shmspill.is_active())")
    shell = 'echo a >list; exec <list 3>log; read -r line; sleep 60 & exec "$@"'
    assert box.ok("bash", "-c", shell, "bash", python, name).stdout == "True\n"


def test_python_m_shmspill_is_the_command(box, python):
    for words in ["path"], ["--help"], ["run", "--mode=bad", "true"], ["run", "grep", "SigIgn", "/proc/self/status"]:
        ours, theirs = box.run(python, "-m", "shmspill", *words), box.run(python.with_name("shmspill"), *words)
        assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)
    assert ours.stdout.startswith("SigIgn")


@pytest.fixture
def host():
    prefix = supplies.fetch("triton")  # It has a libpython.
    flags = f"-I{prefix}/include/python3.12", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lpython3.12"
    return supplies.build("embedded.c", *flags), prefix


def test_it_refuses_an_embedded_interpreter(box, python, host):
    program, home = host
    env = {"PYTHONHOME": home, "PYTHONPATH": python.parents[1] / SITE}
    assert "embedded in another program" in box.fails(program, ACTIVATE, env=env)
    assert box.ok(COMMAND, "run", program, f"{ACTIVATE}; print('went on')", env=env).stdout == "went on\n"
