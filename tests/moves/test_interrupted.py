"""A mover that is killed or stopped, at each of its system calls in turn."""

import itertools
import os
import select
import signal
import time
from os import O_NONBLOCK, O_RDWR
from pathlib import Path

import pytest
from harness import COMMAND, MIB, selection
from harness.box import SHM, eventually, unless_gone
from harness.moves import TOO_LARGE, place
from harness.races import racer
from harness.tracer import Tracer

LONG_AGO = 1_000_000_000
DATA = b"0123456789abcdef" * 600
# Only NCCL's segments go to hugetlbfs. They are empty when they move, and go with their creator.
CASES = {
    "memfd, by mmap": ("memfd", "mmap", "table", DATA, TOO_LARGE),
    "memfd, by ftruncate": ("memfd", "ftruncate", "table", DATA, TOO_LARGE),
    "tmpfs": ("tmpfs", "mmap", "table", DATA, TOO_LARGE),
    "hugetlbfs": ("hugetlbfs", "ftruncate", "nccl-shm-send-a", b"", 4 * MIB),
}


class Scene:
    """Starts one mover after another."""

    def __init__(self, box, case, has_keeper=True):
        self.backing, self.start, name, self.data, self.size = CASES[case]
        if self.backing == "hugetlbfs":
            box.shm("2m")
        self.box, self.env, self.path = box, box.backing(self.backing), SHM / name
        self.parent, self.witness = racer(box, self.env), box.peer(self.env)
        self.witness.make_many(["ucx_shm_posix_bystander"] * has_keeper)
        for name in "other", "third":
            (SHM / name).touch()
        self.point, self._at_first = None, self._everything()

    def _everything(self):
        folders = SHM, *self.box.folders
        return {
            *(f"{at}/{name}" for top in folders for at, _, names in os.walk(top) for name in names),
            *self.box.held(),
        }

    def leftovers(self):
        return self._everything() - self._at_first

    def new_mover(self):
        self.pid = self.parent.fork_mover(self.start, bytes(self.path), self.data, self.size)
        tracer = Tracer(self.pid)
        os.kill(self.pid, signal.SIGCONT)
        return tracer

    def movers(self):
        """Each is held one system call later than the last."""
        for point in itertools.count():
            self.point, tracer = point, self.new_mover()
            is_inside = tracer.run_to(point)
            yield tracer
            if not is_inside:
                return

    def stop(self, tracer):
        os.kill(self.pid, signal.SIGSTOP)
        tracer.release()
        assert os.WIFSTOPPED(self.parent.waitpid(self.pid, os.WUNTRACED)[1])

    def resume(self, mode=0o640):
        """Lets the mover finish and sign the file, and returns where that is. The mover ends only afterwards."""
        os.kill(self.pid, signal.SIGCONT)
        assert os.WIFSTOPPED(self.parent.waitpid(self.pid, os.WUNTRACED)[1]), self.parent.stderr()
        fd = self.witness.open(self.path, O_RDWR)
        found = self.witness.fstat(fd).st_mode, self.witness.pread(fd, 4, self.size - 4)
        assert found == (0o100000 | mode, b"done"), f"at system call {self.point}"
        self.check_contents()
        backing = place(self.witness, fd)
        self.witness.close(fd)
        os.kill(self.pid, signal.SIGKILL)
        self.parent.waitpid(self.pid, 0)
        return backing

    def check_metadata(self):
        found = self.witness.lstat(self.path)
        where = f"at system call {self.point}: {found}"
        assert (found.st_mode, found.st_nlink) == (0o100640, 1), where
        if self.start == "mmap":
            assert (found.st_size, found.st_mtime) == (self.size, LONG_AGO), where
        elif found.st_size == len(self.data):
            assert found.st_mtime == found.st_atime == LONG_AGO, where
        else:
            assert found.st_size == self.size and abs(found.st_mtime - time.time()) < 600, where

    def check_contents(self):
        assert self.witness.contents(self.path.name, 2 * len(DATA)) == self.data, f"at system call {self.point}"

    def remove(self):
        self.witness.errno_of("unlink", self.path)
        if not eventually(lambda: not self.leftovers(), 0.05):
            self.box.ok(COMMAND, "clean", env=self.env)
        assert eventually(lambda: not self.leftovers()), f"at system call {self.point}: {self.leftovers()}"


def end_keepers(box):
    """An idle one would stay for some seconds. Returns those that it found."""
    for keeper in (keepers := box.keepers()):
        with unless_gone():
            os.kill(keeper, signal.SIGTERM)
    return keepers


def scene_for(box, case):
    if case != "memfd, by mmap":
        selection.full_only()
    return Scene(box, case)


@pytest.mark.parametrize("case", CASES)
def test_a_killed_mover_leaves_the_old_file_or_the_new_one_and_nothing_hidden(box, case):
    scene, had_moved = scene_for(box, case), set()
    for tracer in scene.movers():
        had_moved.add(scene.path.is_symlink())
        may_go = scene.path.is_symlink() and scene.path.name.startswith("nccl")
        tracer.kill()
        scene.parent.waitpid(scene.pid, 0)
        if any(path.endswith(".new") for path in scene.leftovers()):
            box.ok(COMMAND, "clean", env=scene.env)
        if not may_go:
            scene.check_metadata()
            scene.check_contents()
        scene.remove()
    assert had_moved == {False, True}


@pytest.mark.full
def test_a_mover_that_is_killed_while_it_starts_the_keeper_leaves_nothing_either(box):
    """A keeper takes a second to end, so this stops a few system calls after the one that starts it."""
    scene, had_keeper = Scene(box, "memfd, by mmap", has_keeper=False), []
    for tracer in scene.movers():
        had_keeper.append(bool(box.keepers()))
        tracer.kill()
        scene.parent.waitpid(scene.pid, 0)
        scene.check_metadata()
        scene.check_contents()
        scene.witness.unlink(scene.path)
        assert eventually(lambda: not end_keepers(box))
        scene.remove()
        if sum(had_keeper) == 3:
            break
    assert set(had_keeper) == {False, True}


@pytest.mark.parametrize("case", CASES)
def test_a_stopped_mover_shows_the_true_file_and_finishes_later(box, case):
    scene, had_moved = scene_for(box, case), set()
    for tracer in scene.movers():
        scene.stop(tracer)
        had_moved.add(scene.path.is_symlink())
        scene.check_metadata()
        assert not [name for name in scene.witness.listdir(SHM) if name.startswith(".")]
        assert scene.resume() == scene.backing, f"at system call {scene.point}"
        scene.remove()
    assert had_moved == {False, True}


def locks_of(pid):
    """Leases, flags and the folder's lock: all that another process could have to wait for."""
    lines = (line.split() for file in Path(f"/proc/{pid}/fdinfo").iterdir() for line in file.read_text().splitlines())
    return frozenset((*words[2:5], words[-2]) for words in lines if words[0] == "lock:")


@pytest.mark.parametrize("case", CASES)
def test_nobody_waits_for_ever_for_a_stopped_mover(box, case):
    """It is stopped once for each set of locks that it comes to hold."""
    scene = scene_for(box, case)
    tracer, points = scene.new_mover(), {}
    for point, _ in enumerate(tracer.calls()):
        points.setdefault((locks_of(scene.pid), scene.path.is_symlink()), point)
    scene.stop(tracer)
    scene.resume()
    scene.remove()
    assert {"LEASE", "OFDLCK"} <= {lock[0] for locks, _ in points for lock in locks}

    opener, changer, renamer = (box.peer(scene.env) for _ in range(3))
    for (locks, _), point in points.items():
        scene.point, tracer = point, scene.new_mover()
        tracer.run_to(point)
        scene.stop(tracer)
        opener.ask("evaluate", f"os.close(os.open('{scene.path}', {O_RDWR | O_NONBLOCK}))")
        changer.ask("chmod", scene.path, 0o604)
        renamer.ask("evaluate", f"os.rename('{SHM}/third', '{SHM}/new'), os.rename('{SHM}/new', '{SHM}/third')")
        for peer in opener, changer, renamer:
            assert select.select([peer.process.stdout], [], [], 30)[0], f"a call still waits for {locks}"
        changer.answer()
        renamer.answer()
        try:
            opener.answer()
        except BlockingIOError:
            assert any(lock[0] == "LEASE" for lock in locks)
        scene.resume(0o604)
        scene.remove()
