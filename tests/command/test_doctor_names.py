"""shmspill doctor, where names have spilled."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import COMMAND, LIBRARY, sandbox
from harness.box import ALWAYS, PRELOAD, SHM, eventually
from harness.doctor import checks, doctor, said
from harness.system import with_own_tmpfs

LISTED = {"SHMSPILL_NAMES": "*", **ALWAYS}


def lose_a_name(box, backing):
    """Returns the variables of the job whose memory has gone."""
    env = {**box.backing(backing), **LISTED}
    peer = box.peer(env)
    peer.make("frames", b"precious")
    peer.process.kill()
    peer.process.wait()
    for keeper in box.keepers():
        os.kill(keeper, signal.SIGKILL)
    for path in (path for folder in box.folders for path in folder.iterdir()):
        path.unlink()
    assert eventually(lambda: not box.keepers())
    return env


def everything_in(*folders):
    return {
        path: (about.st_ino, about.st_mode, about.st_size, about.st_ctime_ns)
        for folder in folders
        for path in folder.rglob("*")
        if (about := path.lstat())
    }


@pytest.mark.parametrize("backing, cause", [("memfd", "their keeper has ended"), ("tmpfs", "spill file was removed")])
@pytest.mark.parametrize("is_preloaded", [False, True])
def test_it_names_what_was_lost_and_changes_nothing(box, backing, cause, is_preloaded):
    env = lose_a_name(box, backing)
    before = everything_in(SHM, *box.folders)
    report = doctor(box, env=env if is_preloaded else {**env, "LD_PRELOAD": ""})
    assert f"{cause}: /dev/shm/frames -> " in said(report, "warning") and "lost their memory" in report["summary"]
    assert eventually(lambda: not box.keepers()) and everything_in(SHM, *box.folders) == before
    # Any other process that spills does remove the name.
    box.peer(env).make("next")
    assert not (SHM / "frames").is_symlink()


def test_it_leaves_a_spill_file_that_a_killed_job_left(box):
    env = {**box.backing("tmpfs"), **LISTED}
    box.peer(env).make("frames", b"precious")
    (SHM / "frames").unlink()
    before = everything_in(SHM, *box.folders)
    doctor(box, env=env)
    assert eventually(lambda: everything_in(SHM, *box.folders) == before)
    assert "removed" in box.ok(COMMAND, "clean", env=env).stdout


def test_a_command_on_its_own_leaves_no_library_behind(box):
    alone = shutil.copy(COMMAND, box.folder())
    before = everything_in(box.tmp)
    assert "memfd: two processes shared" in box.ok(alone, "doctor").stdout
    assert everything_in(box.tmp) == before


def test_it_warns_of_processes_without_the_library_once_a_name_has_spilled(box):
    def lacking(env=PRELOAD):
        return said(doctor(box, env=env), "warning").partition("lack the library: ")[2].partition(" -> ")[0]

    bare = box.peer({})
    renamed = box.peer({"LD_PRELOAD": shutil.copy(LIBRARY, box.tmp / "fix.so"), **LISTED})
    elsewhere = box.peer({}, with_own_tmpfs(SHM), privileged=True)
    for peer in bare, renamed, elsewhere:
        peer.getpid()
    assert "partly-preloaded" not in checks(doctor(box, env=PRELOAD))

    renamed.make("frames")
    others = renamed.process.pid, elsewhere.process.pid, *box.keepers()
    assert f"pid {bare.process.pid} (" in lacking() and "this command" not in lacking()
    assert not any(f"pid {pid} (" in lacking() for pid in others)
    assert lacking({}).endswith("this command")


def test_it_is_content_when_the_whole_container_has_the_library(box):
    sandbox.mount("etc", "/etc", "tmpfs")
    Path("/etc/ld.so.preload").write_text(f"{LIBRARY}\n")
    script = 'SHMSPILL_NAMES=large fallocate -l 100M /dev/shm/large && "$0" doctor; exit'
    said = box.ok("unshare", "-pf", "--mount-proc", "sh", "-c", script, COMMAND, privileged=True).stdout
    assert "lack the library" not in said and "Spilling works" in said
