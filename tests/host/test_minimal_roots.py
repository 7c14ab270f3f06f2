"""The library needs nothing but the C library that the program has, however that was loaded."""

import errno
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import LIBRARY, c_libraries, musl, sandbox, stand_in, supplies
from harness.box import PRELOAD, SHM, admit_other_users
from harness.roots import bind

LOADER = "ld-linux-x86-64.so.2"


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def new_root(box, program, libraries):
    """It has /program, /proc, and the library where the command that enters it finds it too."""
    root = box.tmp / "root"
    copy(program, root / "program")
    copy(LIBRARY, root / LIBRARY.relative_to("/"))
    for library in libraries:
        copy(library, root / "lib64" / library.name)
    bind(Path("/proc"), root / "proc")
    return root


def assert_rescued(box, *command, env=PRELOAD, **options):
    """Returns the keeper's mappings."""
    assert "No space left" in box.fails(*command, **options)
    (SHM / "psm_a").unlink()
    assert box.ok(*command, env=env, **options).stderr == ""
    (keeper,) = box.keepers()
    return Path(f"/proc/{keeper}/maps").read_text()


@pytest.mark.outside
@pytest.mark.parametrize("build", ["plain", "x86_64", "aarch64"])
def test_libc_is_the_only_library_that_it_needs(build):
    library = LIBRARY if build == "plain" else supplies.packages() / f"libshmspill-{build}.so"
    dynamic = subprocess.check_output([supplies.tool("readelf", "binutils"), "-d", library], text=True)
    assert [name for name in re.findall(r"NEEDED.*\[(.*)]", dynamic) if not name.startswith("ld-linux")] == [
        "libc.so.6"
    ]


@pytest.fixture
def new_glibc():
    return c_libraries.glibc_folder("glibc-2.41")


def test_a_segment_is_rescued_in_a_root_with_only_libc_and_the_loader(box, new_glibc):
    """Docker's busybox image has no libdl."""
    root = new_root(box, supplies.build("one_segment.c"), [new_glibc / LOADER])
    copy(new_glibc / "libc.so.6", root / "lib/libc.so.6")
    bind(SHM, root / "dev/shm")
    assert f"{root}/lib/libc.so.6" in assert_rescued(box, "unshare", f"--root={root}", "/program")
    box.assert_nothing_remains()


@pytest.fixture(params=["glibc-2.17", "glibc-2.28"])
def with_own_glibc(request):
    folder = c_libraries.glibc_folder(request.param)
    compiler = "cc", f"--sysroot={folder.parent}", f"-B{folder.parent}/usr/lib64", f"-L{folder}"
    # librt needs libpthread, and would get the system's too.
    flags = f"-Wl,--no-as-needed,-l:libpthread.so.0,--as-needed,--enable-new-dtags,-rpath,{folder},-dynamic-linker,{folder / LOADER}"
    return folder, supplies.build("one_segment.c", flags, output=f"{request.param}/one_segment", compiler=compiler)


def test_a_program_that_brings_an_older_glibc_by_its_runpath_is_rescued(box, with_own_glibc):
    """A RUNPATH serves only the program's own needs. Any other library of ours would come from the system."""
    folder, program = with_own_glibc
    assert "libdl" not in box.ok("readelf", "-d", program).stdout
    assert f"{folder}/libc-" in assert_rescued(box, program)
    box.assert_nothing_remains()


@pytest.fixture(params=musl.VERSIONS)
def on_musl(request):
    libc = musl.release(request.param)
    return libc.loader, libc.build("one_segment.c")


def test_a_segment_is_rescued_when_musls_loader_runs_under_glibcs_name(box, on_musl):
    """gcompat's stand-in for glibc's loader starts musl's in this way."""
    loader, program = on_musl

    def command(*preload):
        return LOADER, "--argv0", "job", *preload, "--", program

    assert "No space left" in box.fails(*command(), executable=loader)
    (SHM / "psm_a").unlink()
    done = box.ok(*command("--preload", LIBRARY), env=PRELOAD, executable=loader)
    assert done.stderr == "" and len(box.keepers()) == 1
    box.assert_nothing_remains()


@pytest.fixture
def on_old_glibc():
    folder = c_libraries.glibc_folder("glibc-2.17")
    names = LOADER, "libc.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"
    return supplies.build_portable("semaphores.c", "-no-pie"), [folder / name for name in names]


@pytest.mark.parametrize("kind, file", [("sem", "sem.a"), ("shm", "a")])
def test_an_ordinary_user_needs_no_shm_where_dev_is_roots_tmpfs(box, on_old_glibc, kind, file):
    """With no /dev/shm, glibc before 2.34 takes the first tmpfs of the mount table."""
    admit_other_users()
    stand_in.private_tmp(box)
    root = new_root(box, *on_old_glibc)
    for folder in "dev", "tmp":
        (root / folder).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    sandbox.mount("dev", root / "dev", "tmpfs", options="mode=755")

    def call(function, *words, env=PRELOAD):
        done = box.ok("chroot", "--userspec=1001:1001", root, "/program", f"{kind}_{function}", "/a", *words, env=env)
        assert done.stderr == ""
        return int(done.stdout)

    assert call("open", "600", env={}) == errno.EACCES
    assert call("open") == errno.ENOENT
    assert call("open", "600") == 0 and (root / stand_in.FOLDER.relative_to("/") / file).exists()
    assert [call("open"), call("unlink"), call("open")] == [0, 0, errno.ENOENT]
