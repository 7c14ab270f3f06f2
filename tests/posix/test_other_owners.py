"""Spilled files that change hands, and other users' links to them. Each test runs on native files too."""

import errno
import os

import pytest
from harness import MIB
from harness.box import AMPLE, SHM, backing_of, eventually
from test_looks_like_a_file import ALICE, BOB, backing_of_file, can_fopen, everything, natively_too, write

ROOT = 0
AT_CWD, AT_EMPTY_PATH = -100, 0x1000
CHOWNS = {
    "chown": lambda root, path, user: root.chown(path, user, user),
    "lchown": lambda root, path, user: root.lchown(path, user, user),
    "fchown": lambda root, path, user: root.fchown(root.open(path, os.O_RDONLY), user, user),
    "fchownat": lambda root, path, user: root.c("fchownat", AT_CWD, path.encode(), user, user, 0),
    "empty path": lambda root, path, user: root.c(
        "fchownat", root.open(path, os.O_PATH), b"", user, user, AT_EMPTY_PATH
    ),
}


@natively_too
@pytest.mark.parametrize("old, new", [(ROOT, ALICE), (ALICE, ROOT), (ALICE, BOB)], ids=["given", "taken", "passed on"])
def test_chown_by_root_hands_over_the_bytes_and_the_name(box, backing, old, new):
    env = everything(box, backing)
    peers = {user: box.peer(env, user=user) for user in (ROOT, ALICE, BOB)}
    root, owner, others = peers[ROOT], peers[new], [peers[user] for user in {ALICE, BOB} - {new}]
    (SHM / "sticky").mkdir()
    (SHM / "sticky").chmod(0o1777)
    for way, chown in CHOWNS.items():
        for path in "/dev/shm/a", "/dev/shm/sticky/a":
            fd = write(peers[old], path, mode=0o600)
            assert backing_of_file(peers[old], fd) == backing
            chown(root, path, new)
            for about in peers[old].fstat(fd), owner.lstat(path), others[0].stat(path):
                assert (about.st_uid, about.st_gid, about.st_nlink) == (new, new, 1), way
            for peer in root, owner:
                assert peer.read(peer.open(path, os.O_RDWR | os.O_NOFOLLOW), 9) == b"bytes", way
            for other in others:
                assert other.errno_of("open", path, os.O_RDONLY) == errno.EACCES, way
                for call, *more in ("rename", f"{path}2"), ("unlink",), ("chmod", 0o666):
                    assert other.errno_of(call, path, *more) == errno.EPERM, (way, call)
            owner.chmod(path, 0o644)
            assert others[0].read(others[0].open(path, os.O_RDONLY), 9) == b"bytes", way
            owner.rename(path, f"{path}2")
            owner.link(f"{path}2", f"{path}3")
            owner.unlink(f"{path}2")
            assert owner.read(owner.open(f"{path}3", os.O_RDONLY), 9) == b"bytes", way
            owner.unlink(f"{path}3")
    assert [peer.stderr() for peer in peers.values()] == [""] * 3
    assert eventually(lambda: not box.held())


@natively_too
def test_an_entrypoint_gives_a_tree_to_the_services_user(box, backing):
    env = everything(box, backing)
    script = f"cd /dev/shm; mkdir -p app/cache; echo 1 >app/cache/a; ln app/cache/a b; chown -R {ALICE}:{BOB} app"
    box.ok("sh", "-ec", script, env=env, umask=0o077)
    assert (SHM / "b").is_symlink() == (backing != "native")
    script = "cd /dev/shm; echo 2 >>app/cache/a; stat -c %u:%g b; mv b c; rm -r app; cat c; rm c"
    done = box.ok("sh", "-ec", script, env=env, user=ALICE)
    assert (done.stdout, done.stderr) == (f"{ALICE}:{BOB}\n1\n2\n", "")
    assert eventually(lambda: not box.held())
    assert [path for folder in box.folders for path in folder.rglob("*") if path.is_file()] == []


@natively_too
def test_a_segment_that_moved_changes_hands_for_other_containers_too(box, backing):
    box.shm(AMPLE if backing == "native" else "64m")
    env = {} if backing == "native" else box.backing(backing)
    alice, root = box.peer(env, user=ALICE), box.peer_in_other_container(env)
    assert backing_of(alice.where(alice.make("cache", b"bytes", 100 * MIB))) == backing
    root.chown("/dev/shm/cache", BOB, -1)
    bob = box.peer_in_other_container(env, BOB)
    assert root.contents("cache") == bob.contents("cache") == b"bytes"
    assert alice.errno_of("contents", "cache") == alice.errno_of("shm_unlink", "cache") == errno.EACCES
    bob.shm_unlink("cache")
    assert eventually(lambda: not box.held())


@natively_too
@pytest.mark.parametrize("container", ["same", "other"])
def test_another_user_can_follow_a_link_of_their_own(box, backing, container):
    env = everything(box, backing)
    alice = box.peer(env, user=ALICE)
    bob = box.peer(env, user=BOB) if container == "same" else box.peer_in_other_container(env, BOB)
    fd = write(alice, "/dev/shm/a")
    assert backing_of_file(alice, fd) == backing
    links = {
        "/dev/shm/absolute": "/dev/shm/a",
        "/dev/shm/relative": "a",
        "/dev/shm/second": "relative",
        f"{box.tmp}/outside": "/dev/shm/a",
    }
    for link, target in links.items():
        bob.symlink(target, link)
        for mode in 0o600, 0o644, 0o666:
            alice.fchmod(fd, mode)
            may_read, may_write = bool(mode & 4), bool(mode & 2)
            assert bob.stat(link) == alice.fstat(fd) and bob.readlink(link) == target, link
            for flags, may in (os.O_RDONLY, may_read), (os.O_RDWR, may_write):
                assert bob.errno_of("open", link, flags) == (0 if may else errno.EACCES), link
            assert (bob.access(link, os.R_OK), can_fopen(bob, link, b"r")) == (may_read, may_read), link
            assert (
                bob.errno_of("truncate", link, 5) == bob.errno_of("utime", link) == (0 if may_write else errno.EACCES)
            )
            assert bob.errno_of("chmod", link, 0o777) == errno.EPERM
        assert bob.read(bob.open(link, os.O_RDONLY), 9) == b"bytes"
        assert bob.c_into("realpath", 4096, link.encode(), ...).startswith(b"/dev/shm/a\0")
        assert bob.errno_of("open", link, os.O_RDONLY | os.O_NOFOLLOW) == errno.ELOOP
    assert bob.stderr() == ""
