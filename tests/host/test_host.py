"""The library is harmless to the program that it finds itself in."""

import glob
import os
import re
import shutil

import pytest
from harness import LIBRARY, Missing, nccl, selection, supplies
from harness.box import PRELOAD, SHM, TINY, eventually

SCENARIOS = [
    *("fork_among_threads", "vfork_child", "cancel", "signal_handler", "close_all", "small_stack"),
    *("keep_errno", "bad_arguments", "leave_no_trace", "broken_stderr", "main_thread_gone"),
]


@pytest.fixture(scope="module")
def host():
    # With exceptions on, cleanup handlers run only if the unwinder gets through the hook.
    return supplies.build("host.c", "-fexceptions")


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(box, host, scenario, backing):
    box.shm(TINY)
    assert box.ok(host, scenario, env={**box.backing(backing), "SHMSPILL_LOG": "debug"}).stdout == "OK\n"


@pytest.mark.parametrize("scenario", ["keep_errno", "small_stack"])
def test_scenario_on_hugetlbfs(box, host, scenario):
    box.shm(TINY)
    done = box.ok(host, scenario, env={**box.backing("hugetlbfs"), "SHMSPILL_LOG": "debug"})
    assert done.stdout == "OK\n" and re.search("to .*hugetlbfs", done.stderr)


def test_a_small_stack_is_enough_on_the_longest_way_through(box, host):
    box.shm(TINY)
    env = {"SHMSPILL_DIR": f"/nowhere:{box.folder(size='1m')}", "SHMSPILL_LOG": "debug", "SHMSPILL_NAMES": "!"}
    assert "started a keeper" in box.ok(host, "small_stack", env={**PRELOAD, **env}).stderr


def test_a_relative_preload_path_with_a_space_survives_chdir(box, host):
    box.shm(TINY)
    (folder := box.tmp / "my libraries").mkdir()
    shutil.copy(LIBRARY, folder)
    assert box.ok(host, "change_folder", env={"LD_PRELOAD": "./libshmspill.so"}, cwd=folder).stdout == "OK\n"


def test_command_substitution_does_not_wait_for_the_keeper(box):
    # The name keeps the keeper alive for good, so a pipe that it held would never close.
    script = 'x=$(exec 3<>/dev/shm/vllm_ec_a.mmap 9>&1; echo done); echo "$x"'
    assert box.ok("bash", "-c", script, env=PRELOAD, timeout=30).stdout == "done\n"
    assert len(box.held()) == 1


def early(*flags, output):
    return supplies.build("early.c", "-shared", "-fPIC", "-Wno-unused", *flags, output=output)


def test_a_call_before_the_librarys_constructor(box):
    box.shm(TINY)
    done = box.ok("true", env={"LD_PRELOAD": f"{LIBRARY}:{early(output='early.so')}"})
    assert done.stdout == "early\n"


def test_a_first_call_while_another_thread_holds_the_loaders_lock(box):
    first, plugin = early(output="early.so"), early("-DPLUGIN", output="plugin.so")
    assert box.ok("true", env={"LD_PRELOAD": f"{LIBRARY}:{first}", "PLUGIN": plugin}).stdout == "early\n"


def test_a_child_forked_while_other_threads_are_in_a_hook(box):
    forks = selection.count(plain=200, full=2000)
    assert box.ok(supplies.build("fork_while_opening.c"), 3, forks, env=PRELOAD).stdout == "OK\n"
    assert len(box.held()) == 1


@pytest.fixture(params=["libjemalloc.so.2", "libtcmalloc_minimal.so.4"])
def allocator(request):
    for path in glob.glob(f"/usr/lib/*/{request.param}"):
        return path
    raise Missing("needs the Debian packages libjemalloc2 and libtcmalloc-minimal4")


@pytest.mark.full
@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_with_another_allocator_preloaded(box, host, release, allocator, order):
    box.shm(TINY)
    env = {"LD_PRELOAD": ":".join([allocator, str(LIBRARY)][::order])}
    assert box.ok(host, "fork_among_threads", env=env).stdout == "OK\n"
    box.shm("64m")
    nccl.assert_split(box.ok(*release.command(), env=env).stdout)


@pytest.mark.parametrize("backing", ["memfd", "tmpfs"])
def test_no_hook_uses_the_heap(box, backing):
    box.shm(TINY)
    env = {**box.backing(backing), "SHMSPILL_LOG": "debug", "SHMSPILL_REPORT_FREE": "on"}
    assert "spilled to" in box.ok(supplies.build("no_heap.c"), "spill", env=env).stderr


def traced(box, *command, preload=LIBRARY):
    strace = supplies.tool("strace", "strace")
    return box.ok(strace, "-E", f"LD_PRELOAD={preload}", *command, privileged=True).stderr


def test_of_the_calls_on_a_foreign_file_only_an_open_for_writing_costs_more(box):
    def calls(preload):
        between_marks = traced(box, supplies.build("no_heap.c"), preload=preload).split("getppid()")[1]
        return re.findall(r"^(\w+)\(", between_marks, re.MULTILINE)

    native, preloaded = calls(""), calls(LIBRARY)
    # Before: is it a link? After: one look at the file and one at /dev/shm, since the scratch folder is a tmpfs too.
    assert all("stat" in name for name in preloaded[:1] + preloaded[2:4])
    assert preloaded[1:2] + preloaded[4:] == native and len(native) >= 15


def test_loading_touches_no_file_and_makes_no_system_call(box):
    trace = traced(box, "true")
    assert not re.search("/dev/shm|/proc|/sys", trace)
    after_relocation = trace.split("mprotect")[-1]
    assert set(re.findall(r"^(\w+)\(", after_relocation, re.MULTILINE)) <= {"prlimit64", "munmap", "exit_group"}


def test_the_library_file_can_be_replaced_or_removed_under_a_running_job(box):
    shutil.copy(LIBRARY, path := box.tmp / "libshmspill.so")
    replaced, removed = (box.peer({"LD_PRELOAD": path}) for _ in range(2))
    assert replaced.getpid() != removed.getpid()
    shutil.copy(LIBRARY, box.tmp / "new")
    os.rename(box.tmp / "new", path)
    replaced.make("ucx_shm_posix_a", b"kept")
    path.unlink()
    removed.make("ucx_shm_posix_b")
    assert (SHM / "ucx_shm_posix_b").is_symlink() and removed.contents("ucx_shm_posix_a") == b"kept"

    replaced.shm_unlink("ucx_shm_posix_a")
    replaced.shm_unlink("ucx_shm_posix_b")
    assert eventually(lambda: not box.keepers())
    removed.make("ucx_shm_posix_c", b"native")
    assert (SHM / "ucx_shm_posix_c").read_bytes() == b"native" and "stays in /dev/shm" in removed.stderr()
