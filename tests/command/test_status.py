"""shmspill status and clean."""

import json
import os
import signal

import pytest
from harness import COMMAND, MIB
from harness.box import ALWAYS, PRELOAD, SHM, eventually


def status(box, **options):
    return json.loads(box.ok(COMMAND, "status", "--json", **options).stdout)


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def test_status_lists_segments_and_keepers(box):
    assert status(box) == {"segments": [], "keepers": [], "totals": [], "processes": [], "hidden_processes": 0}
    assert box.ok(COMMAND, "status").stdout == "No spilled segment was found.\n"
    box.peer().make('ucx_shm_posix_"a"\n', b"x", 100 * MIB)
    box.peer_in_other_container().make("ucx_shm_posix_b", size=5)
    box.peer({**box.backing("tmpfs"), **ALWAYS}).make("nccl-shm-send-c", size=3 * MIB)
    (SHM / "ordinary").touch()
    found = status(box)
    assert [
        (each["name"], each["backing"], each["size"], each["allocated"], each["state"]) for each in found["segments"]
    ] == [
        ("/dev/shm/nccl-shm-send-c", "tmpfs", 3 * MIB, 3 * MIB, "live"),
        ('/dev/shm/ucx_shm_posix_"a"\n', "memfd", 100 * MIB, 4096, "live"),
        ("/dev/shm/ucx_shm_posix_b", "memfd", 5, 0, "live"),
    ]
    assert sorted((each["pid"], each["segments"]) for each in found["keepers"]) == [
        (pid, 1) for pid in sorted(box.keepers())
    ]
    assert '   100 MiB      4 KiB  memfd      /dev/shm/ucx_shm_posix_"a"\\n\n' in box.ok(COMMAND, "status").stdout


@pytest.mark.parametrize("env", [{}, PRELOAD], ids=["plain", "preloaded"])
def test_nameless_segments_are_shown_and_shared_ones_counted_once(box, env):
    first, second = box.peer(), box.peer(box.backing("tmpfs"))
    first.dup(first.make("ucx_shm_posix_shared", bytes(2 * MIB)))
    second.map_in(second.shm_open("ucx_shm_posix_shared"))
    second.make("ucx_shm_posix_own", bytes(MIB), 3 * MIB)
    second.make("ucx_shm_posix_named", bytes(MIB))
    first.shm_unlink("ucx_shm_posix_shared")
    second.shm_unlink("ucx_shm_posix_own")
    found = status(box, env=env)
    assert columns(found["totals"], "backing", "segments", "nameless", "size", "allocated", "estimated") == [
        ("memfd", 1, 1, 2 * MIB, 2 * MIB, False),
        ("tmpfs", 2, 1, 4 * MIB, 2 * MIB, False),
    ]
    assert columns(found["processes"], "pid", "segments", "size", "allocated") == [
        (second.process.pid, 3, 6 * MIB, 4 * MIB),
        (first.process.pid, 1, 2 * MIB, 2 * MIB),
    ]
    assert found["processes"][0]["command"] == " ".join(second.process.args)
    text = box.ok(COMMAND, "status", env=env).stdout
    assert f"{second.process.pid} 3 6 MiB 4 MiB {second.process.args[0]}" in " ".join(text.split())


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_a_segment_that_only_a_mapping_holds(box, backing):
    peer = box.peer(box.backing(backing))
    fd = peer.make("ucx_shm_posix_mapped", size=8 * MIB)
    peer.touch_all(peer.map_in(fd))
    peer.shm_unlink("ucx_shm_posix_mapped")
    peer.closerange(fd, 100)  # Python's mmap keeps a descriptor of its own.
    assert columns(status(box)["totals"], "backing", "nameless", "size", "allocated", "estimated") == [
        (backing, 1, 8 * MIB, 8 * MIB, True)
    ]
    peer.exit()
    assert status(box)["totals"] == []


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_a_name_that_no_process_holds_is_marked(box, backing):
    peer = box.peer(box.backing(backing))
    peer.make("ucx_shm_posix_held", b"x")
    peer.make_many(["ucx_shm_posix_left"])
    found = status(box)
    assert columns(found["segments"], "name", "held") == [
        ("/dev/shm/ucx_shm_posix_held", True),
        ("/dev/shm/ucx_shm_posix_left", False),
    ]
    assert columns(found["totals"], "segments", "nameless") == [(2, 0)]
    assert columns(found["processes"], "pid", "segments") == [(peer.process.pid, 1)]
    text = box.ok(COMMAND, "status").stdout
    assert "ucx_shm_posix_held\n" in text and "ucx_shm_posix_left  (no process holds it)" in text


def test_a_name_is_not_marked_when_its_holder_may_be_out_of_sight(box):
    box.peer(box.backing("tmpfs"), user=1234).make("ucx_shm_posix_theirs", b"x", mode=0o666)
    found = status(box, user=4321)
    assert columns(found["segments"], "state", "held") == [("live", None)] and found["hidden_processes"] > 0
    assert "could not be examined" in box.ok(COMMAND, "status", user=4321).stdout


def test_a_command_line_stays_text(box):
    box.peer(before=("bash", "-c", 'exec -a "$0" "$@"', "a\x1b[2J\nb")).make("ucx_shm_posix_a", b"x")
    assert "a\\u{1b}[2J\\nb -S" in box.ok(COMMAND, "status").stdout


def test_clean_removes_the_dead_and_only_the_dead(box):
    (SHM / "joblib_memmapping_folder_1").mkdir()
    orphaned = box.peer()
    orphaned.make("ucx_shm_posix_dead")
    orphaned.open("/dev/shm/joblib_memmapping_folder_1/dead", os.O_CREAT | os.O_WRONLY)
    os.kill(box.keepers()[0], signal.SIGSTOP)
    (killed,) = box.keepers()
    box.peer().make("ucx_shm_posix_stopped", b"kept")
    (stopped,) = set(box.keepers()) - {killed}
    creator = box.peer(box.backing("tmpfs") | ALWAYS)
    creator.make_many(["nccl-shm-send-dead", "ucx_shm_posix_kept"])
    creator.exit()
    os.kill(killed, signal.SIGKILL)
    os.kill(stopped, signal.SIGSTOP)
    assert eventually(lambda: box.keepers() == [stopped])
    (SHM / "nccl-native").touch()
    (SHM / "link").symlink_to("/nowhere")
    assert sorted(each["state"] for each in status(box)["keepers"]) == ["dead", "live"]

    before = set(box.leftovers())
    planned = box.ok(COMMAND, "clean", "--dry-run").stdout
    assert set(box.leftovers()) == before
    assert box.ok(COMMAND, "clean").stdout == planned.replace("would remove", "removed")
    assert len(planned.splitlines()) == 5, planned  # Three names, a spill file and a keeper's folder.
    left = {path.name for path in SHM.rglob("*") if ".shmspill" not in str(path)}
    assert left == {"joblib_memmapping_folder_1", "ucx_shm_posix_stopped", "ucx_shm_posix_kept", "nccl-native", "link"}
    assert ((SHM / "ucx_shm_posix_stopped").read_bytes(), (SHM / "ucx_shm_posix_kept").read_bytes()) == (
        b"kept",
        b"ucx_shm_posix_kept",
    )
    assert box.ok(COMMAND, "clean").stdout == "Nothing to remove.\n"
