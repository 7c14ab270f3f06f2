"""musl is not supported, but a sidecar's programs may get the library. They must run, and be told why nothing spills."""

import pytest
from harness import supplies
from harness.box import PRELOAD, warnings


@pytest.fixture(scope="module")
def program():
    root = supplies.fetch("musl")
    loader, lib = root / "lib/ld-musl-x86_64.so.1", root / "usr/lib/x86_64-linux-musl"
    compiler = "cc", "-nostdinc", "-nostdlib", f"-isystem{root}/usr/include/x86_64-linux-musl", f"-L{lib}"
    flags = lib / "Scrt1.o", lib / "crti.o", loader, lib / "crtn.o", f"-Wl,-dynamic-linker,{loader}"
    return supplies.build("one_segment.c", *flags, output="one-segment-musl", compiler=compiler)


def test_the_warning_names_musl_and_its_remedy_works(box, program):
    assert "No space left on device" in box.fails(program)
    box.shm("64m")
    (warning, *_) = warnings(box.fails(program, env=PRELOAD))
    assert "uses musl" in warning and "Set SHMSPILL_DIR" in warning
    box.shm("64m")
    assert box.ok(program, env=box.backing("tmpfs")).stderr == ""
