"""NVIDIA's own binaries make and attach their segments."""

import pytest
from harness import MIB, nccl
from harness.box import BACKINGS, PRELOAD, SHM, warnings

# How each of NCCL's three ways of making a segment ends at 64 MB.
FAILURES = {
    "2.7.8": "posix_fallocate failed : No space left on device",
    "2.11.4": "posix_fallocate failed : No space left on device",
    "2.13.4": "Bus error",
    "2.18.3": "Bus error",
    "2.21.5": "failed to extend /dev/shm/nccl-",
    nccl.NEWEST: "failed to extend /dev/shm/nccl-",
}


class Job:
    def __init__(self, version):
        self.release, self.failure = nccl.release(version), FAILURES[version]

    def fails(self, box, ranks=4, segments=4, **options):
        assert self.failure in box.fails(*self.release.command(ranks, segments), env=self.release.env, **options)
        for name in SHM.glob("nccl-*"):
            name.unlink()

    def passes(self, box, env, ranks=4, segments=4, **options):
        done = box.ok(*self.release.command(ranks, segments), env={**self.release.env, **env}, **options)
        assert done.stdout.endswith("OK\n")
        assert warnings(done.stderr) == []
        return done.stdout


@pytest.fixture(params=FAILURES, scope="module")
def job(request):
    return Job(request.param)


@pytest.mark.parametrize("backing", BACKINGS)
def test_each_release_is_rescued_on_each_backing(box, job, backing):
    env = box.backing(backing)
    job.fails(box)
    nccl.assert_split(job.passes(box, env), backing)
    box.assert_nothing_remains()


@pytest.mark.parametrize("backing", BACKINGS)
def test_a_full_shm_is_rescued_for_an_ordinary_user(box, job, backing):
    env = box.backing(backing)
    box.fill()
    job.fails(box, user=1234)
    assert nccl.places(job.passes(box, env, user=1234)) == {backing: 16}
    box.assert_nothing_remains()


@pytest.mark.parametrize("backing", BACKINGS)
def test_sixteen_ranks(box, job, backing):
    env = box.backing(backing)
    job.fails(box, 16)
    nccl.assert_split(job.passes(box, env, 16), backing, 64)
    box.assert_nothing_remains()


@pytest.mark.parametrize("min_free", ["1G", "auto"], ids=["under 1 GiB free", "full"])
def test_a_larger_shm_overflows_partway(box, job, min_free):
    box.shm("1126m")
    job.fails(box, 16, 8)
    output = job.passes(box, {**PRELOAD, "SHMSPILL_MIN_FREE": min_free}, 16, 8)
    nccl.assert_split(output, total=128, shm=1126 * MIB)
    box.assert_nothing_remains()


def test_an_ample_shm_gets_plain_files_and_no_keeper(box, job):
    box.shm("8g")
    assert nccl.places(job.passes(box, PRELOAD)) == {"native": 16}
    assert box.leftovers() == []
