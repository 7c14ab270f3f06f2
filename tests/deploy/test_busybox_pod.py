"""Both recipes preload a pod's own init containers, and those often run busybox.

The loader only warns of a missing preload, but it stops the program if a preload's dependency is missing.
"""

import pytest
from harness import kubernetes
from harness.manifests import LIBRARY_IN_POD, render


def job(name):
    script = "busybox find /lib /lib64 && busybox cat /proc/self/maps"
    init = {"name": "prepare", "image": kubernetes.BUSYBOX_IMAGE, "command": ["busybox", "sh", "-c", script]}
    return kubernetes.job(name, [{"name": "train", "command": ["true"]}], [init])


@pytest.fixture
def node():
    return kubernetes.Node()


@pytest.fixture
def rendered_job(tmp_path):
    return render(tmp_path, [job("component")])[0]


def test_a_pod_starts_whose_init_container_has_libc_but_no_libdl(box, node, rendered_job):
    node.start(box)
    node.apply(job("bare"), rendered_job)
    bare = node.finish("bare")["prepare"]
    assert bare.returncode == 0 and "libc.so.6" in bare.stdout, bare.stdout
    assert "libdl" not in bare.stdout and "libm." not in bare.stdout
    node.enable_policy()
    node.apply(job("policy"))
    for way in "component", "policy":
        done = node.finish(way)
        assert done["prepare"].returncode == 0 and LIBRARY_IN_POD in done["prepare"].stdout, done["prepare"].stdout
        assert done["train"].returncode == 0
