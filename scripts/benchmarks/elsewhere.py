"""What the library costs a program that works on files outside /dev/shm."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import supplies
from harness.box import PRELOAD, Box, Env

from .programs import built
from .race import EVERYTHING, Contender, duration, in_order, table, timings

SECONDS_A_ROUND = 1.5
PIECES = 16


def foreign(box: Box, rounds: int) -> None:
    with tempfile.TemporaryDirectory(dir=supplies.BUILT) as folder:
        Path(folder, "some-file").write_bytes(bytes(4096))
        Path(folder, "some-link").symlink_to("some-file")
        for title, env in ("default settings", PRELOAD), ("SHMSPILL_NAMES='**'", EVERYTHING):
            runs = [dict(timings(box.ok(built("calls"), folder, env=env).stdout)) for _ in range(rounds)]
            print(f"\nCalls on a file on disk, with {title}: medians")
            print(f"  {'':24}{'glibc':>10}{'hooked':>10}{'extra':>11}")
            for call in dict.fromkeys(name.partition("/")[0] for name in runs[0]):
                glibc, hooked = (statistics.median(run[f"{call}/{way}"] for run in runs) for way in ("glibc", "hooked"))
                extra = statistics.median(run[f"{call}/hooked"] - run[f"{call}/glibc"] for run in runs)
                print(f"  {call.replace(',', ', '):24}{duration(glibc):>10}{duration(hooked):>10}{duration(extra):>11}")


def other_descriptor(box: Box, rounds: int) -> None:
    """Without the library both ways are the same function, which shows how small a difference can be told."""
    print("\nCalls on a descriptor outside /dev/shm: medians. The target is at most 5 ns more.")
    print(f"  {'':8}{'glibc':>10}{'extra':>11}{'beside a segment':>19}{'no library':>13}")
    ways: list[tuple[str, Env]] = [("alone", PRELOAD), ("beside", PRELOAD), ("alone", {})]
    runs = [[dict(timings(box.ok(built("passing"), way, env=env).stdout)) for way, env in ways] for _ in range(rounds)]
    for call in "read", "write", "close":
        glibc = statistics.median(run[0][call] for run in runs)
        alone, beside, noise = (
            statistics.median(run[f"{call}/extra"] for run in way) * 1e9 for way in zip(*runs, strict=True)
        )
        print(f"  {call:8}{duration(glibc):>10}{alone:>8.1f} ns{beside:>16.1f} ns{noise:>10.1f} ns")


def _time_command(box: Box, command: list[object], env: Env) -> float:
    process = box.start(*command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # Popen returns at the exec, so Python's fork is not counted.
    began = time.perf_counter()
    status = process.wait()
    took = time.perf_counter() - began
    # 1 only says that some folder is closed to this user.
    assert status in (0, 1), f"{command[0]} exited {status}"
    return took


def _branches(path: Path, depth: int) -> list[Path]:
    """The entries `depth` levels down, and the files above them."""
    if depth == 0 or path.is_symlink() or not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
        return [path]
    return [branch for entry in sorted(path.iterdir()) for branch in _branches(entry, depth - 1)]


def walk(box: Box, rounds: int) -> None:
    """A whole walk takes seconds, so the contenders alternate on its pieces. They walk as often as time allows."""
    field = [Contender("no library", "64m", {}), Contender("shmspill", "64m", PRELOAD)]
    tree = Path("/usr")
    branches = _branches(tree, 3)
    _time_command(box, ["ls", "-lR", tree], {})  # Fills the kernel's caches.
    for words in ["find"], ["ls", "-lR"]:
        times: dict[str, list[float]] = {contender.name: [] for contender in field}
        walks, deadline = 0, time.monotonic() + SECONDS_A_ROUND * rounds
        # The second to walk a piece finds it in the CPU's cache, so each has to be second as often.
        while walks < 2 or walks % 2 or time.monotonic() < deadline:
            for totals in times.values():
                totals.append(0)
            for piece in range(PIECES):
                command: list[object] = [*words, *branches[piece::PIECES]]
                for contender in in_order(field, walks + piece):
                    times[contender.name][-1] += _time_command(box, command, contender.env)
            walks += 1
        table(f"{' '.join(words)} over {tree}, {walks} times", times)
