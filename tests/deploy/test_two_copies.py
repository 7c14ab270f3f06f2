"""A process with one copy of the library from /etc/ld.so.preload, and another from LD_PRELOAD, acts as with one."""

import shutil

import pytest
from harness import MIB, supplies
from harness.box import SHM, warnings
from harness.roots import COPY, FOLDER, Root

SHIPPED = f"{FOLDER}/libshmspill.so"
# One of Open MPI's names, which a shell can make.
SEGMENT = "osc_sm.host.1a2b0001.0.3"
# The settings, the job, what it prints, and how many lines the library prints.
JOBS = {
    "a move": (
        ["SHMSPILL_LOG=info"],
        f"a={SEGMENT}; fallocate -l 70M $a; echo kept 1<>$a; head -1 $a; stat -c '%F %s' $a",
        f"kept\nregular file {70 * MIB}\n",
        1,
    ),
    "listing": (
        ["SHMSPILL_NAMES=**"],
        "mkdir d; echo x >d/a; ln d/a b; mv b c; ls -A . d; find . -type f -printf '%n\n'; rm -r c d; ls -A",
        ".:\nc\nd\n\nd:\na\n2\n2\n",
        0,
    ),
    "a full folder": ([], "! dd if=/dev/zero of=saved bs=1M count=70", "", 1),
    "a refused move": ([], f"exec 3<>{SEGMENT}; ! fallocate -l 70M {SEGMENT}", "", 1),
    "an invalid setting": (["SHMSPILL_MIN_FREE=lots"], "/one_segment", "", 1),
    "a segment": (["SHMSPILL_LOG=info"], "/one_segment", "", 1),
}


@pytest.mark.parametrize("name", JOBS)
def test_two_copies_act_as_one(box, name):
    settings, job, output, lines = JOBS[name]
    for variable in [], [f"LD_PRELOAD={SHIPPED}"]:
        box.shm("64m")
        root = Root(box)
        shutil.copy(supplies.build("one_segment.c"), root.path)
        root.ok(f"{FOLDER}/shmspill", "enable")
        assert root.loaded("env", *variable) == {COPY, *[SHIPPED] * len(variable)}
        done = root.ok("env", f"--chdir={SHM}", *variable, *settings, "bash", "-ec", job)
        assert (done.stdout, len(warnings(done.stderr))) == (output, lines), done.stderr
        root.ok("find", SHM, "-mindepth", 1, "-delete")
        box.assert_nothing_remains()
