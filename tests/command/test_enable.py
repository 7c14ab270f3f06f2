"""shmspill enable and disable, and the entrypoint's way of doing the same, each in a mock root."""

import contextlib
import json
import os
import shutil
import signal

import pytest
from harness import LIBRARY, sandbox, supplies
from harness.box import eventually
from harness.roots import COPY, ENTRYPOINT, FOLDER, Root, bind

SHMSPILL, SHIPPED = f"{FOLDER}/shmspill", f"{FOLDER}/libshmspill.so"
WAYS = {"command": (SHMSPILL, "enable"), "entrypoint": (ENTRYPOINT, "printenv", "--", "PATH")}
both_ways = pytest.mark.parametrize("way", WAYS)


def refusal(root, way):
    """What it says. The command fails, the entrypoint goes on with the variable, and /etc stays as it was."""
    before = root.files()
    if way == "command":
        done = root.run(SHMSPILL, "enable")
        assert (done.returncode, done.stdout) == (2, "")
    else:
        done = root.ok(ENTRYPOINT, "sh", "-c", "echo $LD_PRELOAD")
        assert done.stdout == f"{SHIPPED}\n"
    assert root.files() == before
    return done.stderr


def upgrade(root):
    """Ships a library that has other bytes, and returns them."""
    newer = LIBRARY.read_bytes() + b"newer"
    (root.shipped / "libshmspill.so").write_bytes(newer)
    return newer


@both_ways
def test_every_program_loads_a_copy_that_needs_nothing_else(box, way):
    root = Root(box)
    assert root.loaded() == set()
    assert root.ok("sh", "-c", 'umask 077; exec "$@"', "-", *WAYS[way]).stderr == ""
    first = root.files()
    assert root.ok(*WAYS[way]).stderr == "" and root.files() == first
    assert set(first) == {"hosts", "ld.so.preload", "libshmspill.so"}
    assert [path.stat().st_mode & 0o7777 for path in (root.list, root.copy)] == [0o644, 0o644]
    shutil.rmtree(root.shipped)
    assert root.loaded("env", "-i") == {COPY}


def test_a_command_on_its_own_enables_the_library_that_it_carries(box):
    root = Root(box)
    (root.shipped / "libshmspill.so").unlink()
    root.ok(SHMSPILL, "enable")
    assert root.loaded() == {COPY}


def test_disable_can_be_repeated_and_leaves_a_running_job_its_library(box):
    root = Root(box)
    root.ok(SHMSPILL, "enable")
    job = f"{SHMSPILL} disable && {SHMSPILL} disable && : <>/dev/shm/vllm_ec_a.mmap"
    done = root.ok("env", "SHMSPILL_LOG=info", "bash", "-c", job)
    assert done.stderr == "shmspill: /dev/shm/vllm_ec_a.mmap spilled to memfd\n"
    assert root.loaded() == set() and not root.list.exists()


@both_ways
@pytest.mark.parametrize(
    "others",
    [
        b"libm.so.6\n",
        b"libm.so.6",
        b"\n \tlibm.so.6:librt.so.1  \n\n",
        b"libm.so.6 # not " + COPY.encode() + b" \xff\r\n",
        b"# a comment with no end",
    ],
)
def test_other_entries_comments_and_spacing_are_kept(box, way, others):
    root = Root(box)
    root.list.write_bytes(others)
    root.list.chmod(0o444)
    whole_lines = others.removesuffix(b"\n") + b"\n"
    root.ok(*WAYS[way])
    assert root.list.read_bytes() == whole_lines + f"{COPY}\n".encode() and root.loaded() == {COPY}
    root.ok(SHMSPILL, "disable")
    assert root.list.read_bytes() == whole_lines and root.list.stat().st_mode & 0o777 == 0o444


@both_ways
def test_an_entry_that_shares_a_line_is_found_and_its_missing_file_put_back(box, way):
    root = Root(box)
    other = shutil.copy(LIBRARY, f"{root.copy}.1").removeprefix(str(root.path))
    root.list.write_text(text := f"libm.so.6:{COPY}\t{other} # ours\n")
    root.ok(*WAYS[way])
    assert root.list.read_text() == text and root.loaded() == {COPY, other}
    assert f"still names {other}" in root.ok(SHMSPILL, "disable").stderr
    assert root.list.read_text() == f"libm.so.6:\t{other} # ours\n"


@both_ways
def test_a_new_version_and_a_new_list_are_new_files(box, way):
    """Writing into the old ones would change the code under running programs."""
    root = Root(box)
    root.list.write_text("libm.so.6\n")
    with root.list.open() as old_list:
        root.ok(*WAYS[way])
        assert old_list.read() == "libm.so.6\n"
    with root.copy.open("rb") as old_copy:
        newer = upgrade(root)
        root.ok(*WAYS[way])
        assert old_copy.read() == LIBRARY.read_bytes()
    assert root.copy.read_bytes() == newer and root.loaded() == {COPY}


def start_and_stop(root, way):
    """Starts a run that stops just before its first rename."""
    log = root.box.tmp / "trace"
    strace = supplies.tool("strace", "strace"), "-f", "-o", log, "-etrace=fsync", "-einject=fsync:signal=STOP:when=1"
    run = root.box.start(*strace, *root.inside(*WAYS[way]), start_new_session=True)
    assert eventually(lambda: log.exists() and "stopped by SIGSTOP" in log.read_text())
    assert any(name.startswith(".shmspill-") for name in root.files())
    return run


def finish(run):
    def has_ended():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGCONT)
        return run.poll() is not None

    assert eventually(has_ended) and run.returncode == 0


@both_ways
@pytest.mark.parametrize("was_enabled", [False, True])
def test_a_run_that_is_killed_changes_nothing_that_programs_load(box, way, was_enabled):
    root = Root(box)
    if was_enabled:
        root.ok(*WAYS[way])
    newer, before = upgrade(root), root.files()
    run = start_and_stop(root, way)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert {name: file for name, file in root.files().items() if not name.startswith(".")} == before
    root.ok(*WAYS[way])
    assert root.copy.read_bytes() == newer and root.loaded() == {COPY}


@both_ways
@pytest.mark.parametrize("other", WAYS)
def test_runs_that_overlap_list_the_library_once(box, way, other):
    root = Root(box)
    root.list.write_text("libm.so.6\n")
    run = start_and_stop(root, way)
    assert root.loaded() == set()
    root.ok(*WAYS[other])
    assert root.loaded() == {COPY}
    finish(run)
    assert root.list.read_text() == f"libm.so.6\n{COPY}\n" and root.loaded() == {COPY}
    assert set(root.files()) == {"hosts", "ld.so.preload", "libshmspill.so"}


@both_ways
@pytest.mark.parametrize("damage", ["empty", "cut short", "for another processor", "for a newer glibc"])
def test_a_library_that_does_not_load_is_never_listed(box, way, damage):
    root, good = Root(box), LIBRARY.read_bytes()
    bad = {
        "empty": b"",
        "cut short": good[: len(good) // 2],
        "for another processor": good[:18] + b"\x15\0" + good[20:],
        "for a newer glibc": good.replace(b"GLIBC_2.", b"GLIBC_9."),
    }[damage]
    for enabled in set(), {COPY}:
        (root.shipped / "libshmspill.so").write_bytes(bad)
        harm = root.run("env", f"LD_PRELOAD={SHIPPED}", "true")
        assert harm.returncode or harm.stderr
        before = root.files()
        assert "does not load" in root.run(*WAYS[way]).stderr
        assert root.files() == before and root.loaded() == enabled
        (root.shipped / "libshmspill.so").write_bytes(good)
        root.ok(*WAYS[way])


@both_ways
def test_a_copy_that_some_users_cannot_read_is_replaced(box, way):
    root = Root(box)
    root.ok(*WAYS[way])
    root.copy.chmod(0o600)
    root.ok(*WAYS[way])
    assert root.copy.stat().st_mode & 0o777 == 0o644


@both_ways
@pytest.mark.parametrize("obstacle", ["full", "read-only", "a folder in the copy's place"])
def test_where_it_cannot_write_it_says_what_to_pass(box, way, obstacle):
    root = Root(box)
    root.list.write_text("libm.so.6\n")
    if obstacle == "full":
        os.truncate(filler := box.fill(root.disk), filler.stat().st_size - 65536)
    elif obstacle == "read-only":
        sandbox.mount("", root.path, flags=sandbox.REMOUNT | sandbox.BIND | sandbox.READ_ONLY)
    else:
        root.copy.mkdir()
    assert f"-e LD_PRELOAD={SHIPPED}" in refusal(root, way)


@both_ways
@pytest.mark.parametrize("kind", ["private", "a link"])
def test_a_list_that_is_private_or_a_link_is_left_alone(box, way, kind):
    root = Root(box)
    (root.etc / "list").write_text("libm.so.6\n")
    if kind == "private":
        (root.etc / "list").rename(root.list).chmod(0o600)
    else:
        root.list.symlink_to("list")
    assert "not a plain file that all users can read" in refusal(root, way)


def hosts_etc(root):
    """A folder that stands for the /etc of the host that `root` runs on."""
    etc = root.box.folder() / "etc"
    etc.mkdir()
    (etc / "hosts").touch()
    (etc / "ld.so.preload").write_text("libm.so.6\n")
    return etc


def sharing(box, name):
    """A container that has something of the host's /etc: all of it, if `name` is empty."""
    root = Root(box, has_engine=name != "hosts")
    bind(hosts_etc(root) / name, root.etc / name)
    return root


def with_a_link_for_etc(box):
    root = Root(box, has_engine=False)
    bind(hosts_etc(root), root.path / "host")
    root.etc.rmdir()
    root.etc.symlink_to("host")
    return root


# Each has a /.dockerenv, and its own namespaces.
HOSTS = {
    "a host": lambda box: Root(box, "disk", has_engine=False),
    "a host with a mounted hosts file": lambda box: Root(box, "disk"),
    "a diskless host": lambda box: Root(box, has_engine=False),
    "an overlay with the host's hosts file, as Apptainer's": lambda box: sharing(box, "hosts"),
    "a bound folder, as Enroot's": lambda box: Root(box, "bound folder"),
    "a chroot": lambda box: Root(box, "folder"),
    "a container with the host's etc": lambda box: sharing(box, ""),
    "a container with the host's list": lambda box: sharing(box, "ld.so.preload"),
    "a container whose etc is a link to the host's": with_a_link_for_etc,
}


@both_ways
@pytest.mark.parametrize("place", HOSTS)
def test_an_etc_that_may_be_a_hosts_is_not_changed(box, way, place):
    assert "/etc may be a host's" in refusal(HOSTS[place](box), way)


@both_ways
def test_without_proc_nothing_is_proved(box, way):
    root = Root(box)
    sandbox.mount("empty", root.path / "proc", "tmpfs")
    assert "/etc may be a host's" in refusal(root, way)


def test_on_a_host_both_commands_go_on_when_told_to(box):
    root = HOSTS["a host"](box)
    for action, before, after in ("enable", set(), {COPY}), ("disable", {COPY}, set()):
        assert "--force" in box.fails(*root.inside(SHMSPILL, action)) and root.loaded() == before
        root.ok(SHMSPILL, action, "--force")
        assert root.loaded() == after


def test_run_and_doctor_know_the_enabled_copy(box):
    root = Root(box)

    def is_missed():
        findings = json.loads(root.run(SHMSPILL, "doctor", "--json").stdout)["findings"]
        return any(finding["check"] == "preload" and finding["level"] != "ok" for finding in findings)

    assert is_missed()
    root.ok(SHMSPILL, "enable")
    assert not is_missed() and root.loaded(SHMSPILL, "run") == {COPY}
