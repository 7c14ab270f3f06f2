"""Real Ray. Its driver and its raylet each ask for the free space, and each settles for less if there is none."""

import json

import pytest
from harness import MIB, PROGRAMS, supplies
from harness.box import PRELOAD, warnings

STORE = 1024 * MIB
FALLS_BACK = "instead of /dev/shm because /dev/shm has only"


@pytest.fixture(params=["alone", "with Open MPI loaded"])
def ray(request):
    libraries = [] if request.param == "alone" else [supplies.fetch("openmpi") / "lib/libopen-pal.so"]
    return supplies.fetch("ray") / "bin/python", PROGRAMS / "ray_store.py", STORE, *libraries


def store_of(done):
    return json.loads(done.stdout.splitlines()[-1])


def test_the_object_store_stays_in_memory_at_the_size_asked_for(box, ray):
    control = box.ok(*ray)
    assert FALLS_BACK in control.stderr and store_of(control)["file"].startswith(str(box.tmp)), control
    done = box.ok(*ray, env=PRELOAD)
    store = store_of(done)
    assert store["file"].startswith("/memfd:") and store["size"] == STORE, done
    assert FALLS_BACK not in done.stderr and warnings(done.stderr) == [], done
    box.assert_nothing_remains()
