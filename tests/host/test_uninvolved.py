"""A process that never uses /dev/shm runs only src/preload and src/filter.

The optimiser mixes the crates, so this asks callgrind which line each executed instruction came from.
The calls that may enter the engine all the same are listed at the top of src/filter/src/lib.rs.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, supplies

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("cargo")]

PYTHON = """
import glob, mmap, os, shutil, subprocess, tempfile, threading
shutil.copytree("tree", "copy", symlinks=True)
with tempfile.NamedTemporaryFile() as file:
    file.truncate(4096)
    mmap.mmap(file.fileno(), 4096).close()
thread = threading.Thread(target=lambda: [os.path.realpath(path) for path in glob.glob("copy/**", recursive=True)])
thread.start()
thread.join()
subprocess.run(["cat", "copy/link"], check=True)
os.rename("copy", "renamed")
shutil.disk_usage("renamed")
shutil.rmtree("renamed")
"""
# Each command, and the programs that it has to be seen running.
JOBS = {
    "ls": (("ls", "-lR", "tree", ROOT / "src/filter"), {"ls"}),
    "cp": (("cp", "-a", "tree", ROOT / "src/filter", "empty"), {"cp"}),
    "cc": (("cc", "tree/main.c"), {"cc", "as", "ld"}),
    "python": ((sys.executable, "-S", "-c", PYTHON), {Path(sys.executable).name, "cat"}),
}


@pytest.fixture(scope="module")
def library():
    """The release build, with line numbers."""
    supplies.tool("valgrind", "valgrind")
    settings = 'debug="line-tables-only"', "strip=false", "package.shmspill-preload.strip=false"
    command = ["cargo", "build", "--release", "--locked", "--package=shmspill-preload", "--target-dir=target/lines"]
    subprocess.run([*command, *(f"--config=profile.release.{each}" for each in settings)], cwd=ROOT, check=True)
    return ROOT / "target/lines/release/libshmspill.so"


def trace(box, library, *command):
    """The lines under src/ that a command and its children run, each as its program, file and number."""
    for folder in "profiles", "empty", "tree/folder":
        (box.tmp / folder).mkdir(parents=True)
    (box.tmp / "tree/main.c").write_text("#include <stdio.h>\nint main(void) { return puts(__FILE__) < 0; }\n")
    (box.tmp / "tree/folder/second-name").hardlink_to(box.tmp / "tree/main.c")
    (box.tmp / "tree/link").symlink_to("main.c")
    (box.tmp / "tree/dangling").symlink_to("nothing")
    options = ["--tool=callgrind", "--vgdb=no", "--trace-children=yes", f"--callgrind-out-file={box.tmp}/profiles/%p"]
    options += ["--compress-strings=no", "--compress-pos=no"]
    # Without it, what a child does between `fork` and `exec` would be lost.
    options += ["--dump-before=execve"]
    # The harness collects output in files with no name, which are among the exceptions.
    piped = "bash", "-o", "pipefail", "-c", '"$@" 2>&1 | cat', "bash"
    box.ok(*piped, "env", f"LD_PRELOAD={library}", "valgrind", *options, *command, env={"DEBUGINFOD_URLS": ""})
    return {line for profile in (box.tmp / "profiles").iterdir() for line in lines_of(profile)}


def lines_of(profile):
    program = file = None
    for row in profile.read_text(errors="replace").splitlines():
        if row.startswith("cmd:"):
            program = Path(row.split()[1]).name
        elif row.startswith(("fl=", "fi=", "fe=")):
            file = re.search(r"[=/]src/(\w+/src/\S+\.rs)$", row)
        # Line 0 is an instruction that the optimiser has made for several places at once.
        elif file and (number := re.match(r"[1-9]\d*", row)):
            yield program, file[1], int(number[0])


def of_engine(lines):
    return sorted(line for line in lines if line[1].startswith(("spill/", "keeper/")))


@pytest.mark.parametrize("job", JOBS)
def test_the_engine_is_not_entered(box, library, job):
    command, programs = JOBS[job]
    lines = trace(box, library, *command)
    assert programs <= {program for program, file, _ in lines if file == "filter/src/concerns.rs"}
    assert not (entered := of_engine(lines)), str(entered)


def test_a_child_that_opens_a_file_in_dev_shm_is_noticed(box, library):
    lines = trace(box, library, "sh", "-c", "cp tree/main.c /dev/shm/copy && true")
    assert ("cp", "spill/src/calls/open.rs") in {(program, file) for program, file, _ in of_engine(lines)}
