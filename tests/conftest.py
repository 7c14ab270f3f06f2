import pytest
from harness import docker, nccl, other_systems


def pytest_itemcollected(item):
    # These build the project anew, which takes minutes even where it needs no download.
    if item.path.name == "test_packages.py":
        item.add_marker("full")


@pytest.fixture
def release():
    return nccl.release()


@pytest.fixture(params=["2.17", "2.28"], scope="module")
def old(request):
    return other_systems.old_glibc(request.param)


@pytest.fixture(scope="module")
def arm():
    return other_systems.aarch64()


@pytest.fixture
def containers():
    started = docker.Containers()
    yield started
    started.remove()
