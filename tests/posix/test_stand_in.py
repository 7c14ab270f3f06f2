"""Named semaphores and segments in the folder that stands in for a missing or read-only /dev/shm."""

import errno
import os
import re
import stat
import subprocess

import pytest
from harness import LIBRARY, MIB, sandbox, stand_in, supplies
from harness.box import PRELOAD, SHM, warnings
from harness.stand_in import FOLDER, LACKS

ALICE, BOB = 1001, 1002
FILES = {"sem": "sem.a", "shm": "a"}
SCENARIOS = [
    "one_address",
    "exclusive",
    "unlink_while_open",
    "replaced_by_another_process",
    "bad_arguments",
    "wakes_another_process",
    "more_than_descriptors",
    "racing_threads",
    "racing_creators",
]


def call(box, *words, env=PRELOAD, **options):
    """The errno of one call in a new process."""
    return int(box.ok(supplies.build("semaphores.c"), *words, env=env, **options).stdout)


def mode_of(path):
    return stat.S_IMODE(path.lstat().st_mode)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("lack", LACKS)
def test_semaphores_keep_to_posix_as_glibcs_do(box, lack, scenario):
    command = supplies.build("semaphores.c"), scenario
    stand_in.private_tmp(box)
    assert box.ok(*command).stdout == "OK\n"
    stand_in.spoil_shm(box, lack)
    assert "SEM_FAILED" in box.fails(*command)
    done = box.ok(*command, env=PRELOAD)
    assert (done.stdout, done.stderr, stand_in.names()) == ("OK\n", "", [])


def test_a_working_shm_costs_semaphores_no_system_call(box):
    def calls(preload):
        strace = supplies.tool("strace", "strace"), "-E", f"LD_PRELOAD={preload}"
        trace = box.ok(*strace, supplies.build("semaphores.c"), "successful_calls", privileged=True).stderr
        # glibc draws again for some of its temporary names.
        return re.findall(r"^(?!getrandom)(\w+)\(", trace.split("getppid()")[1], re.MULTILINE)

    stand_in.private_tmp(box)
    assert calls(LIBRARY) == calls("") and len(calls("")) > 20


@pytest.mark.parametrize("kind", FILES)
def test_a_working_shm_never_uses_the_folder(box, kind):
    stand_in.private_tmp(box)
    FOLDER.mkdir()
    (FOLDER / FILES[kind]).write_bytes(bytes(32))
    assert call(box, f"{kind}_open", "/a") == call(box, f"{kind}_unlink", "/a") == errno.ENOENT
    assert call(box, f"{kind}_open", "/a", "600") == 0
    assert os.listdir(SHM) == stand_in.names() == [FILES[kind]]


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("lack", LACKS)
def test_only_a_creator_makes_the_folder_and_the_umask_applies_only_to_names(box, lack, kind):
    stand_in.without_shm(box, lack)
    assert call(box, f"{kind}_open", "/a") == call(box, f"{kind}_unlink", "/a") == errno.ENOENT
    assert not FOLDER.exists()
    assert call(box, f"{kind}_open", "/a", "666", umask=0o027) == 0
    assert (mode_of(FOLDER), mode_of(FOLDER / FILES[kind])) == (0o1777, 0o640)


@pytest.mark.parametrize("lack", LACKS)
def test_a_segment_is_a_plain_file_that_outlives_its_creator_whatever_tmpdir_says(box, lack):
    stand_in.without_shm(box, lack)
    assert box.peer({}).errno_of("make", "/ucx_shm_posix_a") in (errno.ENOENT, errno.EROFS)
    creator, reader = box.peer(), box.peer({**PRELOAD, "TMPDIR": box.folder()})
    assert creator.where(creator.make("/ucx_shm_posix_a", b"kept", 100 * MIB)) == str(FOLDER / "ucx_shm_posix_a")
    creator.exit()
    assert box.keepers() == [] and reader.contents("/ucx_shm_posix_a") == b"kept"
    assert reader.errno_of("make", "/ucx_shm_posix_a") == errno.EEXIST
    assert not reader.get_inheritable(reader.shm_open("/ucx_shm_posix_a"))
    reader.shm_unlink("/ucx_shm_posix_a")
    assert stand_in.names() == []


@pytest.mark.parametrize("kind", FILES)
def test_a_name_in_a_read_only_shm_keeps_its_error(box, kind):
    stand_in.private_tmp(box)
    assert call(box, f"{kind}_open", "/a", "600", env={}) == 0
    stand_in.spoil_shm(box, "read-only")
    for words in (f"{kind}_open", "/a"), (f"{kind}_open", "/a", "600"), (f"{kind}_unlink", "/a"):
        assert call(box, *words) == call(box, *words, env={}) == errno.EROFS
    assert not FOLDER.exists()


@pytest.mark.parametrize("kind", FILES)
def test_another_user_cannot_take_over_a_name(box, kind):
    stand_in.without_shm(box, "missing")
    assert call(box, f"{kind}_open", "/roots", "600") == call(box, f"{kind}_open", "/a", "600", user=ALICE) == 0
    before = (FOLDER / FILES[kind]).stat()
    for words in (f"{kind}_open", "/a"), (f"{kind}_open", "/a", "666"), (f"{kind}_unlink", "/a"):
        assert call(box, *words, user=BOB) == errno.EACCES
    bob = box.peer(user=BOB)
    for path in FOLDER, FOLDER / FILES[kind]:
        assert bob.errno_of("rename", str(path), f"{path}-aside") == errno.EPERM
    assert (FOLDER / FILES[kind]).stat() == before and before.st_uid == ALICE

    assert call(box, f"{kind}_open", "/for-all", "666", user=ALICE, umask=0) == 0
    assert call(box, f"{kind}_open", "/for-all", user=BOB) == call(box, f"{kind}_unlink", "/a", user=ALICE) == 0


@pytest.mark.parametrize("kind", FILES)
def test_a_link_in_place_of_a_name_is_not_followed(box, kind):
    stand_in.without_shm(box, "missing")
    assert call(box, f"{kind}_open", "/first", "600") == 0
    (box.tmp / "precious").write_bytes(bytes(32))
    (FOLDER / FILES[kind]).symlink_to(box.tmp / "precious")
    assert call(box, f"{kind}_open", "/a") == call(box, f"{kind}_open", "/a", "600") == errno.ELOOP


@pytest.mark.parametrize("flaw", ["a link", "another user's", "not sticky"])
def test_a_folder_that_another_user_could_control_is_refused(box, flaw):
    stand_in.without_shm(box, "missing")
    if flaw == "another user's":
        assert call(box, "sem_open", "/bobs", "600", user=BOB) == call(box, "sem_unlink", "/bobs", user=BOB) == 0
    elif flaw == "a link":
        FOLDER.symlink_to(box.folder())
    else:
        FOLDER.mkdir()
        FOLDER.chmod(0o777)
    for kind, file in FILES.items():
        (FOLDER / file).write_bytes(bytes(32))
        for words in (f"{kind}_open", "/a"), (f"{kind}_open", "/new", "600"), (f"{kind}_unlink", "/a"):
            done = box.ok(supplies.build("semaphores.c"), *words, env=PRELOAD)
            (line,) = warnings(done.stderr)
            assert int(done.stdout) == errno.EACCES and str(FOLDER) in line
    assert stand_in.names() == sorted(FILES.values())


@pytest.mark.parametrize("kind", FILES)
def test_a_read_only_tmp_gives_an_error(box, kind):
    stand_in.without_shm(box, "missing")
    kept = os.statvfs("/tmp").f_flag & (sandbox.NO_SUID | sandbox.NO_DEV | sandbox.NO_EXEC)
    sandbox.mount("tmp", "/tmp", flags=sandbox.REMOUNT | sandbox.BIND | sandbox.READ_ONLY | kept)
    program = supplies.build("semaphores.c")
    # Not `box.run`, which keeps the output in /tmp.
    caller = box.start(program, f"{kind}_open", "/a", "600", env=PRELOAD, stdout=subprocess.PIPE)
    assert int(caller.communicate()[0]) in (errno.EROFS, errno.ENOENT)


@pytest.fixture(params=["linked", "in a late plugin"])
def on_old_glibc(request, old):
    """The command for semaphores.c. Before glibc 2.34, sem_open is in libpthread and shm_open in librt."""
    if request.param == "linked":
        return *old.loader, supplies.build_portable("semaphores.c", "-no-pie")
    plugin = supplies.build_portable("semaphores_plugin.c", "-shared", "-fPIC")
    return *old.loader, supplies.build_portable("late_plugin.c", "-no-pie"), plugin


def list_mounts(box, table):
    """Old glibc would take a tmpfs from /proc/mounts for /dev/shm, and those there are the machine's own."""
    (box.tmp / "proc").mkdir()
    (box.tmp / "proc/mounts").write_text(table)
    sandbox.mount(box.tmp / "proc", "/proc", flags=sandbox.BIND)


@pytest.mark.full
@pytest.mark.parametrize("lack", LACKS)
def test_semaphores_on_old_glibc(box, old, on_old_glibc, lack):
    stand_in.without_shm(box, lack)
    list_mounts(box, "/dev/root / ext4 ro 0 0\n")
    error = errno.ENOSYS if lack == "missing" else errno.EROFS
    for kind in FILES:
        assert int(box.ok(*on_old_glibc, f"{kind}_open", "/a", "600").stdout) == error
    for scenario in SCENARIOS:
        assert box.ok(*on_old_glibc, scenario, env=old.env).stdout == "OK\n"
    assert stand_in.names() == []


@pytest.mark.full
@pytest.mark.parametrize("place", ["/dev/shm", "another tmpfs"])
def test_old_glibc_keeps_a_place_that_works(box, old, on_old_glibc, place):
    stand_in.private_tmp(box)
    folder = SHM if place == "/dev/shm" else box.folder()
    if folder != SHM:
        stand_in.spoil_shm(box, "missing")
        list_mounts(box, f"tmpfs {folder} tmpfs rw 0 0\n")
    for kind in FILES:
        assert box.ok(*on_old_glibc, f"{kind}_open", "/a", "600", env=old.env).stdout == "0\n"
        assert os.listdir(folder) == [FILES[kind]]
        assert box.ok(*on_old_glibc, f"{kind}_unlink", "/a", env=old.env).stdout == "0\n"
    for scenario in "one_address", "unlink_while_open", "wakes_another_process":
        assert box.ok(*on_old_glibc, scenario, env=old.env).stdout == "OK\n"
    assert not FOLDER.exists()
