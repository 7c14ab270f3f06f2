"""A spilled file is on /dev/shm's file system, for programs that compare devices. Each test runs natively too."""

import os
import struct

import pytest
from harness import MIB
from harness.box import AMPLE, SHM
from test_looks_like_a_file import (
    backing_of_file,
    everything,
    natively_too,
    on_both_backings,
    wait_for_a_time_after,
    write,
)

AT_CWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000


def stage(box, backing):
    """Makes a file at the top, one in a folder, and one that stays native. Returns the environment."""
    env = everything(box, backing)
    script = "cd /dev/shm; mkdir set; echo model >model; seq 9999 >set/part; ln set/part set/again"
    box.ok("sh", "-ec", script, env=env, umask=0o022)
    (SHM / "set/native").write_text("native\n")
    assert (SHM / "model").is_symlink() == (SHM / "set/part").is_symlink() == (backing != "native")
    return env


@natively_too
@pytest.mark.parametrize("container", ["same", "other"])
def test_every_spelling_of_stat_gives_one_identity_on_shms_device(box, backing, container):
    env = stage(box, backing)
    peer = box.peer(env) if container == "same" else box.peer_in_other_container(env)
    fd, path = peer.open("/dev/shm/model", os.O_RDONLY), b"/dev/shm/model"
    inode = peer.evaluate("next(each.inode() for each in os.scandir('/dev/shm') if each.name == 'model')")
    expected = SHM.stat().st_dev, inode
    at = (AT_CWD, path, 0), (AT_CWD, path, AT_SYMLINK_NOFOLLOW), (fd, b"", AT_EMPTY_PATH)
    calls = [("stat", path, ...), ("lstat", path, ...), ("fstat", fd, ...)]
    calls += [("fstatat", folder, name, ..., flags) for folder, name, flags in at]
    calls += [("__" + call.replace("stat", "xstat"), 1, *rest) for call, *rest in calls]
    for call, *rest in calls:
        for spelling in call, f"{call}64":
            assert struct.unpack_from("QQ", peer.c_into(spelling, 256, *rest)) == expected, spelling
    for arguments in at:
        inode, major, minor = struct.unpack_from("32xQ96xII", peer.c_into("statx", 256, *arguments, 0x7FF, ...))
        assert (os.makedev(major, minor), inode) == expected
    # Programs compare a descriptor with what they saw before, to tell whether the name was replaced.
    peer.unlink(path)
    assert (peer.fstat(fd).st_dev, peer.fstat(fd).st_ino) == expected


@natively_too
def test_a_descriptor_that_a_process_did_not_open_has_the_same_identity(box, backing):
    env = stage(box, backing)
    sender, receiver = box.peer(env), box.peer(env)
    sender.listen()
    sender.send_fd(receiver.listen(), sender.open("/dev/shm/set/part", os.O_RDONLY))
    assert receiver.fstat(receiver.receive_fd()) == sender.stat("/dev/shm/set/part")
    inherited, named = box.ok("sh", "-c", "stat -c %d:%i:%h - $0 <$0", SHM / "set/part", env=env).stdout.split()
    assert inherited == named


def test_no_two_files_share_an_inode_number(box):
    """Each tmpfs counts its inodes from 1, so the kernel's numbers do clash."""
    backings = ["native", "tmpfs", "tmpfs", "memfd"]
    for group, backing in enumerate(backings):
        peer = box.peer(everything(box, backing))
        for number in range(20):
            assert backing_of_file(peer, write(peer, f"/dev/shm/{group}-{number}")) == backing
    paths = list(SHM.glob("?-*"))
    assert len({path.stat().st_ino for path in paths}) < len(paths) == 80
    seen = [peer.stat(str(path)) for path in paths]
    assert {about.st_dev for about in seen} == {SHM.stat().st_dev} and len({about.st_ino for about in seen}) == 80


TOOLS = """
cd /dev/shm
du -xak . | sort -k2
find . -type f -fstype tmpfs | sort
find . -xdev -type f -printf '%D\\n' | sort -u | grep -cx "$(stat -c %d .)"
find . -samefile set/part | sort
mkdir $HOME/out
cp -ax . $HOME/out/copy
backup() { tar -g $HOME/out/state --one-file-system -cf - . | tar -tf - | grep -v '/$' | sort; }
echo full; backup
touch -d tomorrow model
echo incremental; backup
cd $HOME/out/copy
find . -type f -exec cksum {} + | sort -k3
rm -r $HOME/out
"""


@on_both_backings
def test_tools_that_stay_on_one_file_system_leave_nothing_out(box, backing):
    def run(kind):
        box.shm("64m")
        env = stage(box, kind)
        # tar saves a file again if its time is not clearly before the last backup's.
        wait_for_a_time_after(box, (SHM / "set/native").stat().st_ctime_ns)
        done = box.ok("sh", "-ec", TOOLS, env=env)
        return done.stdout + done.stderr

    native = run("native")
    assert "full\n./model\n./set/again\n./set/native\n./set/part\nincremental\n./model\n" in native
    assert run(backing) == native


@natively_too
def test_a_backup_has_a_segment_that_moved(box, backing):
    box.shm(AMPLE if backing == "native" else "64m")
    env = {} if backing == "native" else box.backing(backing)
    peer = box.peer(env)
    assert backing_of_file(peer, peer.make("model", b"bytes", 100 * MIB)) == backing
    box.ok("tar", "-g", "state", "--one-file-system", "--sparse", "-C", SHM, "-cf", "backup.tar", ".", env=env)
    box.ok("tar", "-xf", "backup.tar")
    with open(box.tmp / "model", "rb") as restored:
        assert restored.read(5) == b"bytes" and restored.seek(0, os.SEEK_END) == 100 * MIB
