"""What a job saves stays an ordinary file unless it is listed: whole, or refused as it is without the library."""

import filecmp
import os
import shutil
from os import O_CREAT, O_RDONLY, O_RDWR, O_WRONLY, SEEK_SET

import pytest
from harness import MIB, PROGRAMS, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.moves import TOO_LARGE, place
from harness.rescue import printed_settings

FOLDER = SHM / "checkpoint"
FILE = FOLDER / "weights.npy"
SHELL = {
    "dd": 'dd if=/dev/zero of="$1" bs=1M count="$0" status=none',
    "truncate and dd": 'truncate -s "$0M" "$1" && dd if=/dev/zero of="$1" bs=1M count="$0" conv=notrunc status=none',
}


@pytest.fixture(params=["safetensors", "torch", "numpy", *SHELL])
def saver(request):
    """A command that takes a size in MiB and a file."""
    if request.param in SHELL:
        return "sh", "-c", SHELL[request.param]
    return supplies.fetch("arrays") / "bin/python", PROGRAMS / "saving.py", request.param


def save(box, saver, size, env):
    box.shm("64m")
    FOLDER.mkdir()
    return box.run(*saver, size, FILE, env=env)


def entries():
    """All that is in /dev/shm, as a process without the library sees it."""
    return {path: (path.lstat().st_mode, path.lstat().st_size) for path in SHM.rglob("*")}


def test_a_file_that_does_not_fit_fails_as_without_the_library_until_it_is_listed(box, saver):
    native, left = save(box, saver, 80, {}), entries()
    done = save(box, saver, 80, PRELOAD)
    said = [line for line in done.stderr.splitlines() if line not in warnings(done.stderr)]
    assert done.returncode == native.returncode != 0 and said == native.stderr.splitlines()
    assert entries() == left and box.keepers() == []

    listed = printed_settings(done.stderr)
    assert listed == {"SHMSPILL_NAMES": "checkpoint/**"}
    done = save(box, saver, 80, {**PRELOAD, **listed})
    assert done.returncode == 0 and warnings(done.stderr) == [], done
    assert FILE.stat().st_size >= 80 * MIB and box.free() > 63 * MIB


def test_a_file_that_fits_survives_a_backup_without_the_library(box, saver):
    # It takes the reserve too, which a segment of this size would be moved to spare.
    done = save(box, saver, 62, PRELOAD)
    assert done.returncode == 0 and warnings(done.stderr) == [], done
    shutil.copyfile(FILE, box.tmp / "bytes")
    box.ok("sh", "-ec", 'cp -r "$0" backup; rm -r "$0"', FOLDER)
    assert box.leftovers() == [] and filecmp.cmp(box.tmp / "backup" / FILE.name, box.tmp / "bytes", shallow=False)


def test_a_sparse_file_outlives_the_container_that_sized_it(box):
    (SHM / "notes").write_bytes(b"kept")
    container = "unshare", "-pf", "--mount-proc"
    assert box.ok(*container, "truncate", "-s", "1G", SHM / "notes", env=PRELOAD, privileged=True).stderr == ""
    with open(SHM / "notes", "rb") as notes:
        assert notes.read(5) == b"kept\0" and notes.seek(0, os.SEEK_END) == 1024 * MIB
    assert not (SHM / "notes").is_symlink()


# Each is followed by a size that does not fit. `fd` is open for reading and writing.
USES = {
    "ftruncate": "os.ftruncate(fd, size)",
    "truncate": "os.truncate(path, size)",
    "a seek and one byte": "os.lseek(fd, size - 1, 0), os.write(fd, b'.')",
    "pwrite": "os.pwrite(fd, b'.', size - 1)",
    "a mapping to read": "os.ftruncate(fd, size), mmap.mmap(fd, 0, access=mmap.ACCESS_READ)[0]",
    "a private mapping": "os.ftruncate(fd, size), mmap.mmap(fd, 0, access=mmap.ACCESS_COPY).write(b'.')",
}


@pytest.mark.parametrize("use", USES)
def test_a_file_stays_however_it_is_sized_and_a_mapping_to_write_gets_the_setting(box, use):
    peer = box.peer()
    fd = peer.open(SHM / "table", O_CREAT | O_RDWR)
    peer.write(fd, b"kept")
    peer.evaluate(f"(lambda fd, path, size: ({USES[use]}))({fd}, '/dev/shm/table', {TOO_LARGE})")
    assert box.leftovers() == [SHM / "table"] and not (SHM / "table").is_symlink()
    assert peer.fstat(fd).st_size == TOO_LARGE and peer.stderr() == ""
    mapping = peer.map_in(fd)
    assert place(peer, fd) == "native" and peer.peek(mapping, 0, 4) == b"kept"
    assert box.leftovers() == [SHM / "table"] and printed_settings(peer.stderr()) == {"SHMSPILL_NAMES": "table"}


@pytest.mark.parametrize("access", [O_RDONLY, O_WRONLY, O_RDWR])
def test_a_seek_changes_nothing(box, access):
    (SHM / "index").write_bytes(b"kept")
    os.utime(SHM / "index", (1e9, 1e9))
    before, peer = (SHM / "index").lstat(), box.peer()
    assert peer.lseek(peer.open(SHM / "index", access), TOO_LARGE, SEEK_SET) == TOO_LARGE
    assert (SHM / "index").lstat() == before and peer.stderr() == ""


def test_the_fallocate_command_gets_its_room_once_its_file_is_listed(box):
    command = "fallocate", "-l", "200M", SHM / "test"
    assert "No space left on device" in box.fails(*command)
    box.shm("64m")
    listed = printed_settings(box.fails(*command, env=PRELOAD))
    assert listed == {"SHMSPILL_NAMES": "test"} and box.leftovers() == [SHM / "test"]
    box.shm("64m")
    assert box.ok(*command, env={**PRELOAD, **listed}).stderr == ""
    assert (SHM / "test").stat().st_blocks * 512 == 200 * MIB
