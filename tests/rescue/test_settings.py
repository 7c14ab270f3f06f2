"""The variables, in real processes. The parsers' own tests are beside them."""

import pytest
from harness.box import AMPLE, PRELOAD, SHM, backing_of, warnings


def place(box, name="ucx_shm_posix_a", **settings):
    peer = box.peer({**PRELOAD, **{f"SHMSPILL_{key}": value for key, value in settings.items()}})
    found = backing_of(peer.where(peer.make(name)))
    peer.shm_unlink(name)
    return found, warnings(peer.stderr())


@pytest.mark.parametrize("value", ["1g", "1G", "1GB", "1Gi", "1GiB", "1024m", " 1 gb ", '"1G"\r', "'0.001T'"])
def test_min_free_as_people_type_it(box, value):
    for shm, expected in ("1023m", "memfd"), ("1100m", "native"):
        box.shm(shm)
        assert place(box, MIN_FREE=value) == (expected, [])


@pytest.mark.parametrize("value", ["", "auto", " Auto\r"])
def test_without_a_minimum_only_a_hosts_size_is_ample(box, value):
    for shm, expected in ("40%", "memfd"), (AMPLE, "native"):
        box.shm(shm)
        assert place(box, MIN_FREE=value) == (expected, [])


def test_modes(box):
    assert {place(box, MODE=value)[0] for value in ("OFF", "false", "No\r", "0")} == {"native"}
    assert {place(box, MODE=value)[0] for value in ("Auto", "true", "yes", "1", "")} == {"memfd"}
    box.shm(AMPLE)
    assert (place(box, MODE=" Always")[0], place(box, MODE="true")[0]) == ("memfd", "native")


def test_off_still_follows_the_links_of_other_processes(box):
    box.peer().make("ucx_shm_posix_a", b"one memory")
    assert (SHM / "ucx_shm_posix_a").is_symlink()
    assert box.peer({**PRELOAD, "SHMSPILL_MODE": "off"}).contents("ucx_shm_posix_a") == b"one memory"


def test_folders_as_people_type_them(box):
    assert place(box, DIR=f'"{box.folder()}//" : \r') == ("tmpfs", [])


@pytest.mark.parametrize(
    "names, name, expected",
    [
        ("", "mine", "native"),
        ("*", "mine", "memfd"),
        ("other, /mine_[0-9]? ", "mine_1x", "memfd"),
        ("/dev/shm/mine*", "mine_1", "memfd"),
        ("*,!mine*", "mine", "native"),
        ("!ucx_shm_posix_*", "ucx_shm_posix_a", "native"),
    ],
)
def test_names(box, names, name, expected):
    assert place(box, name, NAMES=names) == (expected, [])


@pytest.mark.parametrize(
    "key, value, forms",
    [
        ("MODE", "sometimes", "auto, always or off"),
        ("MIN_FREE", "1,5G", "512M, 1G or 1.5GiB"),
        ("MIN_FREE", "99999999999T", "512M, 1G or 1.5GiB"),
        ("DIR", "relative/path", "absolute paths"),
        ("DIR", "/" + "x" * 160, "160 bytes each"),
        ("DIR", "/a:" * 9, "up to 8"),
        ("NAMES", "a," * 65, "up to 64"),
        ("NAMES", "x" * 100_000, "1023 bytes"),
        ("HUGEPAGES", "2M", "auto or off"),
        ("REPORT_FREE", "maybe", "auto, on or off"),
        ("LOG", "loud\n\x1b[31m", "off, warn, info or debug"),
    ],
    ids=lambda value: value[:12],
)
def test_an_invalid_value_gives_one_warning_and_the_default(box, key, value, forms):
    peer = box.peer({**PRELOAD, f"SHMSPILL_{key}": value})
    assert {backing_of(peer.where(peer.make(f"ucx_shm_posix_{number}"))) for number in range(3)} == {"memfd"}
    (warning,) = peer.stderr().splitlines()
    assert f"SHMSPILL_{key}=" in warning and forms in warning and "\x1b" not in warning


@pytest.mark.parametrize("name", ["SHMSPILL_NAME", "SHM_SPILL_NAMES", "shmspill_names", "SHMSPIL_NAMES"])
def test_a_misspelt_name_is_pointed_out_where_the_file_does_not_fit(box, name):
    save = "dd", "if=/dev/zero", "of=/dev/shm/saved", "bs=1M", "count=80"
    mistake, _ = warnings(box.fails(*save, env={**PRELOAD, name: "saved"}))
    assert f"{name} is not a setting" in mistake and " SHMSPILL_NAMES " in mistake


@pytest.mark.parametrize("glob", ["/data/cache/**", "!/run/shm/a", "/dev/shm"])
def test_an_absolute_glob_is_pointed_out_and_the_others_hold(box, glob):
    where, (warning,) = place(box, "mine", NAMES=f"{glob},mine")
    assert where == "memfd" and f"has the absolute path {glob.lstrip('!')}," in warning


def test_shell_commands_do_not_repeat_the_warning(box):
    script = "ls /dev/shm; echo a >/dev/shm/notes; cat /dev/shm/notes; df /dev/shm; rm /dev/shm/notes"
    assert box.ok("sh", "-ec", script, env={**PRELOAD, "SHMSPILL_MODE": "sometimes"}).stderr == ""


def test_log_levels(box):
    assert place(box, LOG="off", DIR="/nowhere") == ("memfd", [])
    assert place(box, LOG="INFO") == ("memfd", ["shmspill: /dev/shm/ucx_shm_posix_a spilled to memfd"])
    assert place(box, "mine", LOG="info") == ("native", [])
    assert "/dev/shm/mine stays: no known program" in place(box, "mine", LOG="debug")[1][0]
