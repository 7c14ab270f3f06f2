"""NVIDIA's NCCL binaries, set up to run their segment code with no GPU."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from . import MIB, NEWEST_NCCL, locks, supplies
from .box import backing_of
from .rescue import Run, assert_rescued

NEWEST = NEWEST_NCCL
# The pages of one segment of programs/nccl_segments.c.
SEGMENT = 9_641_984


@dataclass
class Release:
    library: Path
    env: dict[str, object]

    def command(self, ranks: int = 4, segments: int = 4) -> tuple[object, ...]:
        return supplies.build("nccl_segments.c"), self.library, ranks, segments


def release(version: str = NEWEST) -> Release:
    library = supplies.fetch(f"nccl-{version}") / "lib/libnccl.so.2"
    supplies.build("nccl_segments.c")
    return Release(library, _stand_in_for_cuda(library, version))


def _stand_in_for_cuda(library: Path, version: str) -> dict[str, object]:
    """Before 2.12 the segment code always pins, so it gets a libcudart whose every call succeeds."""
    imports = re.findall(r"(\w+)@+(libcudart\S+)", subprocess.check_output(["nm", "-Du", library], text=True))
    if not imports:
        return {}
    folder, name = supplies.BUILT / f"cudart-{version}", imports[0][1]
    with locks.holding(folder / ".lock"):
        if not (folder / "versions").exists():
            (folder / "calls.c").write_text("".join(f"long {call}(void) {{ return 0; }}\n" for call, _ in imports))
            (folder / "versions").write_text(f"{name} {{ global: *; }};")
    flags = "-shared", "-fPIC", f"-Wl,--version-script={folder}/versions"
    supplies.build(folder / "calls.c", *flags, output=f"{folder.name}/{name}")
    return {"LD_LIBRARY_PATH": folder}


def places(output: str) -> Counter[str]:
    """How many of the mapped segments that a run reported were on each backing."""
    return Counter(backing_of(path) for path in re.findall(r"^mapped (.*)$", output, re.MULTILINE))


def usable(shm: int) -> int:
    """What segments may take of a /dev/shm of so many bytes. The rest is the reserve for semaphores."""
    return shm - min(shm // 16, 16 * MIB)


def assert_split(output: str, backing: str = "memfd", total: int = 16, shm: int = 64 * MIB) -> None:
    """Every segment is accounted for: some stayed, without taking the reserve, and the rest are on the backing.

    How many stay is not fixed, since two ranks that race for the last room may both give it up. Such a segment
    has a size by then, so it goes to a memfd and not to hugetlbfs.
    """
    found = places(output)
    latecomers = {"memfd"} if backing == "hugetlbfs" and found["memfd"] < found[backing] else set()
    assert set(found) - latecomers == {"native", backing}, output
    assert found.total() == total, output
    assert found["native"] * SEGMENT <= usable(shm), output


def assert_fails_then_splits(bare: Run, preloaded: Run) -> None:
    """Judges the usual job, of 4 ranks with 4 segments each, at 64 MB."""
    assert_split(assert_rescued(bare, preloaded, "No space left on device"))


def bytes_by_place(output: str) -> Counter[str]:
    """How much of the segments that a GPU job reported is on each backing. Each is counted once."""
    found: Counter[str] = Counter()
    for size, path in set(re.findall(r"segment (\d+) (/\S+)", output)):
        found[backing_of(path)] += int(size)
    return found
