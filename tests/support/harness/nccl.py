"""NVIDIA's NCCL binaries, set up to run their segment code with no GPU."""

import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from . import MIB, NEWEST_NCCL, locks, supplies
from .box import backing_of

NEWEST = NEWEST_NCCL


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


def places_of_large(output: str) -> set[str]:
    """The backings of the segments of over 2 MiB that a GPU job reported. Smaller ones may stay in /dev/shm."""
    return {backing_of(path) for size, path in re.findall(r"segment (\d+) (/\S+)", output) if int(size) > 2 * MIB}
