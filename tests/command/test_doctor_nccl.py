"""shmspill doctor, on NCCL's settings."""

from pathlib import Path

import pytest
from harness import sandbox, supplies
from harness.box import eventually
from harness.doctor import doctor, said


def warned(box, **env):
    return said(doctor(box, env=env), "warning").splitlines()


def own_etc(box):
    """Returns the account's home, which is not what HOME says."""
    sandbox.mount("etc", "/etc", "tmpfs")
    (home := box.tmp / "account").mkdir()
    Path("/etc/passwd").write_text(f"root:x:0:0::{home}:/bin/sh\n")
    return home


def test_the_first_place_that_has_a_setting_wins(box):
    own_etc(box)
    Path("/etc/nccl.conf").write_text(
        "# NCCL_SHM_DISABLE=1\nNCCL_P2P_DISABLE=1\nNCCL_IB_DISABLE=1\nNCCL_P2P_DISABLE=0\n"
    )
    (line,) = warned(box, NCCL_IB_DISABLE=0)
    assert line.startswith("NCCL_P2P_DISABLE=1") and "NVLink -> remove it from /etc/nccl.conf" in line
    (line,) = warned(box, NCCL_SHM_DISABLE=1, NCCL_P2P_DISABLE=0, NCCL_IB_DISABLE=0)
    assert line.startswith("NCCL_SHM_DISABLE=1") and "slower -> remove it from the environment" in line


@pytest.mark.parametrize(
    "path, names_a_file, readers",
    [
        ("account/.nccl.conf", False, "NCCL up to 2.22, or NCCL 2.23 to 2.29"),
        ("account/.nccl.conf", True, "NCCL up to 2.22"),
        (".nccl.conf", False, "NCCL from 2.30"),
        (".nccl.conf", True, None),
        ("named", True, "NCCL 2.23 to 2.29, or NCCL from 2.30"),
        ("account/.rccl.conf", False, "RCCL"),
        ("/etc/rccl.conf", False, "RCCL"),
    ],
)
def test_a_file_counts_for_the_releases_that_read_it(box, path, names_a_file, readers):
    own_etc(box)
    (box.tmp / path).write_text("NCCL_SHM_DISABLE=1\n")
    lines = warned(box, NCCL_CONF_FILE=box.tmp / "named" if names_a_file else "")
    assert [f"(with {readers}) -> " in line for line in lines] == [True] * bool(readers)


def test_a_carriage_return_is_a_finding_where_nccl_keeps_it(box):
    own_etc(box)
    (box.tmp / ".nccl.conf").write_bytes(b"NCCL_SOCKET_IFNAME=lo\r\n")
    assert warned(box) == []
    Path("/etc/nccl.conf").write_bytes(b"# Windows\r\nNCCL_SOCKET_IFNAME=lo\r\n")
    interface, ending = warned(box)
    assert interface.startswith("NCCL_SOCKET_IFNAME=lo\\r matches no interface")
    assert "carriage return is part of the value of NCCL_SOCKET_IFNAME (with NCCL up to 2.22, or NCCL 2.23" in ending
    (line,) = warned(box, NCCL_SOCKET_IFNAME="lo", NCCL_DEBUG="INFO\r")
    assert line.startswith("in the environment, a carriage return is part of the value of NCCL_DEBUG -> ")


def test_values_are_read_as_nccl_reads_them(box):
    lines = warned(box, NCCL_SHM_DISABLE="0x1", NCCL_P2P_DISABLE=2, NCCL_P2P_LEVEL="LOC", NCCL_NET="Socket")
    assert [line.split(":")[0] for line in lines] == ["NCCL_SHM_DISABLE=0x1", "NCCL_P2P_LEVEL=LOC", "NCCL_NET=Socket"]


@pytest.mark.parametrize(
    "value, matches", [("x", 1), ("eth0,lo", 1), ("=lo", 1), ("^docker", 1), ("eth0", 0), ("=l", 0), ("^l", 0)]
)
def test_an_interface_name_that_matches_nothing(box, value, matches):
    assert ["matches no interface" in line for line in warned(box, NCCL_SOCKET_IFNAME=value)] == [True] * (1 - matches)


@pytest.fixture
def ip():
    return supplies.tool("ip", "iproute2")


def test_an_interface_counts_once_it_runs_and_has_an_address(box, ip):
    for step in (
        "link add near type veth peer name far",
        "link set near addrgenmode none up",
        "address add 192.0.2.1/24 dev near",
    ):
        box.ok(ip, *step.split())
        assert warned(box, NCCL_SOCKET_IFNAME="near")
    box.ok(ip, "link", "set", "far", "addrgenmode", "none", "up")
    assert eventually(lambda: not warned(box, NCCL_SOCKET_IFNAME="near"))
    assert warned(box, NCCL_SOCKET_IFNAME="far")
