"""Several users on one /dev/shm."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import LIBRARY, Missing, sandbox, shared_machine, supplies
from harness.box import PRELOAD, SHM, backing_of, eventually

ALICE, BOB = 1001, 1002
CREATE = os.O_CREAT | os.O_RDWR


@pytest.fixture(params=[0, 1], ids=["unprotected", "protected"])
def protection(request):
    shared_machine.take_turn()
    paths = [Path("/proc/sys/fs", name) for name in ("protected_symlinks", "protected_regular")]
    changed = {path: path.read_text() for path in paths if bool(int(path.read_text())) != request.param}
    if changed and not shared_machine.MAY_SET_SYSCTLS:
        raise shared_machine.without_sysctls("would switch fs.protected_symlinks or fs.protected_regular")
    try:
        for path in changed:
            path.write_text(str(request.param))
        yield request.param
    finally:
        for path, before in changed.items():
            path.write_text(before)


@pytest.mark.parametrize("backing", ["native", "memfd", "tmpfs"])
def test_another_user_can_open_exactly_what_the_mode_allows(box, protection, backing):
    env = {} if backing == "native" else box.backing(backing)
    alice, bob = box.peer(env, user=ALICE), box.peer(env, user=BOB)
    alice.umask(0)
    for mode in 0o600, 0o660, 0o604, 0o602, 0o666:
        name = f"ucx_shm_posix_{mode:o}"
        assert backing_of(alice.where(alice.make(name, b"hers", mode=mode))) == backing
        for flags, needed in (os.O_RDONLY, 4), (os.O_WRONLY, 2), (os.O_RDWR, 6):
            expected = 0 if mode & needed == needed else errno.EACCES
            assert bob.errno_of("shm_open", name, flags) == bob.errno_of("open", f"/dev/shm/{name}", flags) == expected
        assert bob.errno_of("shm_unlink", name) == errno.EACCES
    assert bob.contents("ucx_shm_posix_604") == b"hers"
    assert bob.errno_of("shm_open", "ucx_shm_posix_600", os.O_RDONLY | os.O_TRUNC) == errno.EACCES
    assert bob.errno_of("shm_open", "ucx_shm_posix_666", CREATE) == (errno.EACCES if protection else 0)
    assert alice.contents("ucx_shm_posix_600") == b"hers"


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_a_planted_link_to_the_victims_own_segment_is_not_followed(box, protection, backing):
    env = box.backing(backing)
    alice, bob = box.peer(env, user=ALICE), box.peer({}, user=BOB)
    alice.make("ucx_shm_posix_secret", b"secret")
    bob.symlink(os.readlink(SHM / "ucx_shm_posix_secret"), "/dev/shm/ucx_shm_posix_planted")
    for flags in os.O_RDWR | os.O_TRUNC, CREATE | os.O_TRUNC:
        assert alice.errno_of("shm_open", "ucx_shm_posix_planted", flags) in (errno.ENOENT, errno.EACCES)
    box.peer(env).shm_unlink("ucx_shm_posix_planted")
    assert alice.contents("ucx_shm_posix_secret") == b"secret"


def test_a_planted_link_to_any_other_file_is_refused_as_it_is_natively(box):
    (box.tmp / "private").write_text("private")
    box.peer({}, user=BOB).symlink(str(box.tmp / "private"), "/dev/shm/ucx_shm_posix_planted")
    errors = {
        box.peer(env).errno_of("shm_open", "ucx_shm_posix_planted", os.O_RDWR | os.O_TRUNC) for env in ({}, PRELOAD)
    }
    assert errors == {errno.ELOOP} and (box.tmp / "private").read_text() == "private"


def test_a_planted_keeper_folder_gets_no_segment_and_stops_nothing(box):
    alice, bob = box.peer(user=ALICE), box.peer({}, user=BOB)
    alice.make("ucx_shm_posix_a")
    home = box.keeper_folder()
    alice.shm_unlink("ucx_shm_posix_a")
    assert eventually(lambda: not home.exists())

    bob.umask(0)
    bob.mkdir(str(home))
    signpost = home.with_name(home.name.rpartition("-")[0] + "-current")
    assert eventually(lambda: not signpost.is_symlink())
    bob.symlink(home.name, str(signpost))
    bob.evaluate("sockets.append(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK))")
    bob.evaluate(f"sockets[0].bind('{home}/put'), sockets[0].listen()")
    for name, peer in ("ucx_shm_posix_b", alice), ("ucx_shm_posix_c", box.peer(user=ALICE)):
        assert backing_of(peer.where(peer.make(name))) == "memfd"
    assert bob.errno_of("evaluate", "sockets[0].accept()") == errno.EAGAIN


def test_each_user_has_a_keeper_which_takes_nobody_elses_segments(box):
    alice, bob = box.peer(user=ALICE), box.peer(user=BOB)
    alice.make("ucx_shm_posix_a")
    home = box.keeper_folder()
    bob.evaluate("sockets.append(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))")
    bob.evaluate(f"sockets[0].connect('{home}/put')")
    put, refused = (b"shms\1" + bytes([verb]) + bytes(10) for verb in (1, 5))
    assert (
        bob.evaluate(f"socket.send_fds(sockets[0], [{put}], [os.memfd_create('x')]) and sockets[0].recv(99)") == refused
    )
    bob.make("ucx_shm_posix_b")
    assert sorted(os.stat(f"/proc/{keeper}").st_uid for keeper in box.keepers()) == [ALICE, BOB]


def test_another_users_dead_link_is_explained(box):
    box.peer(user=ALICE).make("ucx_shm_posix_a")
    os.kill(box.keepers()[0], signal.SIGKILL)
    assert eventually(lambda: not box.keepers())
    bob = box.peer(user=BOB)
    assert (bob.errno_of("shm_open", "ucx_shm_posix_a"), bob.errno_of("shm_open", "ucx_shm_posix_a", CREATE)) == (
        errno.ENOENT,
        errno.EACCES,
    )
    assert "another user's dead link" in bob.stderr()


def test_a_server_that_drops_its_privileges_gets_a_keeper_of_the_new_user(box):
    box.ok("true", user=ALICE)
    peer = box.peer()
    peer.make("ucx_shm_posix_root")
    peer.seteuid(ALICE)
    fd = peer.make("ucx_shm_posix_alice", b"hers")
    assert backing_of(peer.where(fd)) == "memfd" and peer.contents("ucx_shm_posix_alice") == b"hers"
    assert (SHM / "ucx_shm_posix_alice").lstat().st_uid == peer.fstat(fd).st_uid == ALICE


def test_setuid_programs_are_untouched(box):
    """The loader ignores LD_PRELOAD for them, so the program is linked to the library, as /etc/ld.so.preload would."""
    if not sandbox.IS_REAL_ROOT:
        raise Missing("needs root, to make a setuid program")
    flags = "-Wl,--no-as-needed", LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"
    linked = supplies.build("host.c", *flags, output="host-linked")
    program = shutil.copy(linked, box.tmp)
    env = {"SHMSPILL_MODE": "always", "SHMSPILL_LOG": "debug", "SHMSPILL_DIR": box.folder()}
    assert "spilled" in box.ok(program, "spill_once", env=env, user=ALICE).stderr
    os.chmod(program, 0o4755)
    said = box.fails(program, "spill_once", env={**env, "_SHMSPILL_KEEPER": "1:1:1-1"}, user=ALICE)
    assert "has_spilled(" in said and "shmspill:" not in said
    (left,) = box.leftovers()
    assert not left.is_symlink() and left.stat().st_uid == 0
