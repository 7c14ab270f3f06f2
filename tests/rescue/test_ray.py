"""Real Ray. Its driver and its raylet each ask for the free space, and each settles for less if there is none."""

import json

import pytest
from harness import MIB, PROGRAMS, supplies
from harness.box import PRELOAD, warnings
from harness.left_alone import assert_left_alone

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


@pytest.mark.parametrize("ray", ["alone"], indirect=True)
def test_an_object_store_that_fits_needs_no_link_and_no_keeper(box, ray):
    store = json.loads(assert_left_alone(box, *ray, shm="1500m").splitlines()[-1])
    assert store["file"].startswith(("/memfd:", "/dev/shm/")) and store["size"] == STORE
