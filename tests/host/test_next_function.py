"""Each hook goes on to the function that the program would have got without the library, whenever it is first called."""

import zlib

import pytest
from harness import c_libraries

CIRCUMSTANCES = {
    "plain": "nothing else is going on",
    "early": "the library's constructor has not run",
    "handler": "in a signal handler that has interrupted dlopen",
    "forked": "in the child of a process in which another thread held the loader's lock",
    "dlopen": "another thread is in dlopen",
    "dlclose": "another thread is in dlclose",
    "unmapping": "another thread's dlclose has unmapped an object that is still on the list",
}


def is_possible(libc, when):
    """musl unloads nothing, and qemu runs no seccomp filter."""
    is_musl = libc.startswith("musl")
    return not (when == "dlclose" and is_musl or when == "unmapping" and (is_musl or libc == "aarch64"))


class Rig:
    def __init__(self, name):
        self.libc = c_libraries.get(name)
        self.names = self.libc.exports()
        self.program = self.libc.build("first_calls.c", "-rdynamic", "-Wl,--as-needed")
        self.plugin = self.libc.build_shared("loader_callback.c", "loader_callback.so")
        self.neighbours = {
            (side, table): self.neighbour(side, table) for side in ("before", "after") for table in ("gnu", "sysv")
        }

    def neighbour(self, side, table):
        hooks = " ".join(f"HOOK({name})" for name in self.names)
        flags = f"-DEXPORTS={hooks}", f"-DCOUNTER=counter_{side}", f"-Wl,--hash-style={table}", "-w"
        return self.libc.build_shared("counting_hooks.c", f"{side}-{table}-{zlib.crc32(hooks.encode())}.so", *flags)

    def verdicts(self, box, when, *preloads):
        env = {"LD_PRELOAD": ":".join(map(str, preloads)), "NAMES": " ".join(self.names), "PLUGIN": self.plugin}
        done = box.ok(*self.libc.launcher, self.program, env={**env, "WHEN": when})
        verdicts = dict(line.split() for line in done.stdout.splitlines())
        wrong = {name: verdict for name, verdict in verdicts.items() if verdict not in ("found", "known", "absent")}
        assert not wrong and list(verdicts) == self.names, f"{wrong}\n{done.stderr[-500:]}"
        # The rest were absent, or known from a call that the program itself had made.
        assert list(verdicts.values()).count("found") > 0.7 * len(self.names), str(verdicts)
        return verdicts


@pytest.fixture(scope="module")
def rig(request):
    return Rig(request.param)


@pytest.mark.parametrize(
    "rig, when",
    [(libc, when) for libc in c_libraries.NAMES for when in CIRCUMSTANCES if is_possible(libc, when)],
    indirect=["rig"],
)
def test_a_first_call_finds_the_c_librarys_function(box, rig, when):
    preloads = [rig.libc.library]
    if when == "early":
        # glibc runs the last preload's constructor first, and musl the first one's.
        preloads.insert(0 if rig.libc.name.startswith("musl") else 1, rig.plugin)
    verdicts = rig.verdicts(box, when, *preloads)
    assert when == "early" or verdicts["shm_open"] == verdicts["aio_read"] == "found"


@pytest.mark.parametrize("table", ["gnu", "sysv"], ids=["DT_GNU_HASH", "DT_HASH"])
@pytest.mark.parametrize("sides", ["before", "after", "before and after"])
@pytest.mark.parametrize("rig", c_libraries.NAMES, indirect=True)
def test_another_preload_gets_each_call_once(box, rig, sides, table):
    before, after = ([rig.neighbours[side, table]] * (side in sides) for side in ("before", "after"))
    verdicts = rig.verdicts(box, "plain", *before, rig.libc.library, *after)
    assert not after or "absent" not in verdicts.values()
