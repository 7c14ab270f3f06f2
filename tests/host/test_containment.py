"""A call on anything outside /dev/shm is glibc's call, wherever /dev/shm is and however the path is spelled."""

import errno
import fcntl
import os
import re
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import LIBRARY, MIB, sandbox, selection, supplies
from harness.box import PRELOAD, SHM

NOT_HOOKS = {"__asan_default_options", "shmspill_copy"}
SETTINGS = {"no setting": {}, "everything": {"SHMSPILL_NAMES": "**"}}
each_layout = pytest.mark.parametrize("layout", ["plain", "chroot", "bound", "link"])


@dataclass
class Places:
    # A folder that is not in /dev/shm. But for the plain layout, it is on the same file system.
    outside: Path
    # /dev/shm, by the path that is on the same mount as `outside`.
    inside: Path


def small_tmpfs(path):
    """Small enough to be filled at once."""
    sandbox.mount("small", path, "tmpfs", options="size=1m")
    return path


def bind(source, target):
    target.mkdir() if source.is_dir() else target.touch()
    sandbox.mount(source, target, flags=sandbox.BIND | sandbox.RECURSIVE)


def arrange(box, layout):
    """Moves this test into a root of its own, whose /dev/shm has 1 MiB."""
    (root := box.tmp / "root").mkdir()
    small_tmpfs(root)
    for entry in Path("/").iterdir():
        if entry.is_symlink():
            (root / entry.name).symlink_to(os.readlink(entry))
        elif entry.is_dir() and entry.name not in ("dev", "pool"):
            bind(entry, root / entry.name)
    (root / "dev").mkdir()
    bind(Path("/dev/null"), root / "dev/null")
    os.chroot(root)
    os.chdir("/")

    (pool := Path("/pool")).mkdir()
    inside = SHM if layout in ("plain", "chroot") else small_tmpfs(pool) / "shm"
    inside.mkdir()
    if layout == "plain":
        small_tmpfs(SHM)
    elif layout == "bound":
        bind(inside, SHM)
    elif layout == "link":
        SHM.symlink_to(inside)
    # Its path both starts and ends as that of /dev/shm does.
    (outside := Path(f"{inside}2/dev/shm")).mkdir(parents=True)
    return Places(outside, inside)


def spellings(outside):
    """Each is a working folder and the way from there, then a folder to open and the way from that."""
    up = os.path.relpath(outside, SHM.resolve())
    (SHM / "out").symlink_to(outside)
    return {
        "from /dev/shm": (SHM, f"{up}/", outside, ""),
        "absolute": ("/", f"{outside}/", SHM, f"{outside}/"),
        "from the folder": (outside, "", SHM, f"{up}/"),
        "through /dev/shm/..": ("/", f"{SHM}/{up}/", "/dev", f"shm/{up}/"),
        "through a link in /dev/shm": ("/", f"{SHM}/out/", SHM, "out/"),
        "a long way": ("/", f"{outside}/{'./' * 500}", outside, "./" * 500),
        "through /proc": (outside, "/proc/self/cwd/", "/proc/self", f"root{outside}/"),
    }


@pytest.fixture(scope="module")
def program():
    return supplies.build("every_call.c")


@pytest.fixture(scope="module")
def own_openat2():
    return supplies.build("own_openat2.c", "-shared", "-fPIC", output="own_openat2.so")


def every_call(box, program, spelling, target, env):
    """For each call: the function, the stack that it took, and all that it did."""
    cwd, *words = spelling
    # Binding a symbol takes stack too, and would hide what the library takes.
    done = box.ok(program, *words, target, cwd=cwd, env={**env, "LD_BIND_NOW": 1, "SHMSPILL_LOG": "info"})
    lines = (line.split(" ", 2) for line in done.stdout.splitlines())
    calls = [(name, int(stack), effects) for name, stack, effects in lines]
    assert done.stderr == "" and all(stack < 32768 for _, stack, _ in calls), done.stderr
    return calls


def assert_same_effects(native, preloaded, where):
    changed = []
    for (name, _, before), (_, _, after) in zip(native, preloaded, strict=True):
        # Where glibc succeeds and leaves something in errno, the caller's own value is as good.
        if after not in (before, re.sub(r"^(\d+) errno=\d+", rf"\1 errno={errno.EDOM}", before)):
            changed.append(f"{name}:\n  {before}\n  {after}")
    assert len(changed) == 0, "\n".join([where, *changed[:10]])


def spilled_target(box):
    """Spills a segment, with no keeper. A copy of its link, as `cp -P` makes, is the user's own link."""
    box.peer(box.backing("tmpfs")).make("ucx_shm_posix_kept", b"kept")
    return os.readlink(SHM / "ucx_shm_posix_kept")


def test_every_hook_has_a_case(box, program, own_openat2):
    command = supplies.tool("nm", "binutils"), "-D", "--defined-only", "--format=just-symbols", LIBRARY
    hooks = set(subprocess.check_output(command, text=True).split()) - NOT_HOOKS
    calls = every_call(box, program, (box.tmp, "", ".", ""), "/dev/null", {"LD_PRELOAD": own_openat2})
    assert hooks - {name for name, *_ in calls} == set()


@each_layout
def test_every_call_outside_is_glibcs_and_takes_little_stack(box, program, own_openat2, layout):
    outside = arrange(box, layout).outside
    target, ways = spilled_target(box), spellings(outside)
    before, extra_stack = box.leftovers(), []

    def compare(way):
        native = every_call(box, program, ways[way], target, {"LD_PRELOAD": own_openat2})
        for setting, env in SETTINGS.items():
            preloaded = every_call(box, program, ways[way], target, {**env, "LD_PRELOAD": f"{LIBRARY}:{own_openat2}"})
            assert_same_effects(native, preloaded, f"{way}, {setting}")
            assert box.leftovers() == before
            for (name, alone, _), (_, stack, _) in zip(native, preloaded, strict=True):
                extra_stack.append((stack - alone, name, f"{way}, {setting}"))
        return {name: effect for name, _, effect in native}

    for way in list(ways)[: selection.count(plain=1, full=len(ways))]:
        assert compare(way)["write"].startswith("7 ")
    box.fill(outside)
    assert compare("absolute")["write"].startswith(f"-1 errno={errno.ENOSPC} ")
    assert Path(target).read_bytes() == b"kept"
    deepest = sorted({name: (extra, name, way) for extra, name, way in sorted(extra_stack)}.values(), reverse=True)
    print("The most stack beyond glibc's:", *deepest[:20], sep="\n")
    # A subreaper's `wait` reads the list of its children in /proc.
    assert all(extra < (4096 if name == "subreaper" else 2048) for extra, name, _ in deepest)


@pytest.mark.full
@pytest.mark.parametrize("layout", ["chroot", "link"])
def test_no_call_outside_waits_for_a_stopped_mover(box, program, own_openat2, layout):
    """The test holds every lock on the folder /dev/shm that the library waits for."""
    outside = arrange(box, layout).outside
    target, folder = spilled_target(box), os.open(SHM, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    fcntl.fcntl(folder, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0))
    strace = supplies.tool("strace", "strace"), "-fqq", "--seccomp-bpf", "--trace=/sleep", "--signal=none"
    strace += "-E", f"LD_PRELOAD={LIBRARY}:{own_openat2}", "-E", "SHMSPILL_NAMES=**"
    assert "sleep(" in box.ok(*strace, "chmod", "644", SHM / "ucx_shm_posix_kept", privileged=True).stderr
    cwd, *words = spellings(outside)["from /dev/shm"]
    assert box.ok(*strace, program, *words, target, cwd=cwd, privileged=True).stderr == ""


def test_every_call_works_before_the_librarys_constructor(box, own_openat2):
    early = supplies.build("every_call.c", "-shared", "-fPIC", "-Wl,-init,main", output="every_call.so")
    spelling, target = (box.folder(size="1m"), "", ".", ""), spilled_target(box)
    native, preloaded = (
        every_call(box, "true", spelling, target, {"LD_PRELOAD": f"{first}:{own_openat2}:{early}"})
        for first in ("", LIBRARY)
    )
    assert len(native) > 150
    assert_same_effects(native, preloaded, "before the constructor")


@each_layout
def test_what_is_in_dev_shm_is_still_rescued(box, layout):
    inside = arrange(box, layout).inside
    (SHM / "sub").mkdir()
    (box.tmp / "alias").symlink_to(SHM)
    create = os.O_CREAT | os.O_RDWR
    listed = {**PRELOAD, "SHMSPILL_NAMES": "b,c,d,e,sub/f"}
    for env, expected in ({}, errno.ENOSPC), (listed, 0):
        peer = box.peer(env, cwd=SHM / "sub")
        made = {
            "a": peer.make("a"),
            "b": peer.open(f"{SHM}/b", create),
            "c": peer.open(f"{inside}/c", create),
            "d": peer.open("../d", create),
            "e": peer.open(f"{box.tmp}/alias/e", create),
            "sub/f": peer.open("sub/f", create, dir_fd=peer.open(SHM, os.O_RDONLY)),
        }
        for name, fd in made.items():
            assert peer.errno_of("posix_fallocate", fd, 0, 2 * MIB) == expected, f"{name}: {peer.stderr()}"
            assert (SHM / name).is_symlink() == (env is listed), name
            peer.unlink(SHM / name)
    (SHM / "sub").rmdir()
    box.assert_nothing_remains()


@each_layout
def test_mv_out_of_dev_shm_takes_the_bytes(box, layout):
    places = arrange(box, layout)
    env = {**PRELOAD, "SHMSPILL_NAMES": "**"}
    box.ok("sh", "-ec", "mkdir -p folder/deep; echo precious | tee file linked folder/deep/file", env=env, cwd=SHM)
    assert all((SHM / name).is_symlink() for name in ("file", "linked", "folder/deep/file"))
    peer = box.peer()
    assert peer.errno_of("link", places.inside / "linked", places.outside / "linked") == errno.EXDEV
    box.ok("mv", *(places.inside / name for name in ("file", "linked", "folder")), places.outside, env=PRELOAD)
    box.assert_nothing_remains()
    for path in (places.outside / name for name in ("file", "linked", "folder/deep/file")):
        assert not path.is_symlink() and path.read_text() == "precious\n"
