"""The Lambda layers that scripts/package builds."""

import zipfile

import pytest
from harness import supplies

pytestmark = pytest.mark.outside


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_layer_holds_the_library_where_any_user_can_read_it(arch):
    dist = supplies.packages()
    with zipfile.ZipFile(dist / f"shmspill-layer-{arch}.zip") as layer:
        assert layer.namelist() == ["lib/", "lib/libshmspill.so"]
        assert [entry.external_attr >> 16 & 0o777 for entry in layer.infolist()] == [0o755, 0o644]
        assert layer.read("lib/libshmspill.so") == (dist / f"libshmspill-{arch}.so").read_bytes()
