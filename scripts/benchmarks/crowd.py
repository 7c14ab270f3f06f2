"""What a creation costs beside up to 250,000 other names. Each table should be flat."""

import errno
from collections.abc import Callable

from harness.box import PRELOAD, Box, Env, eventually
from harness.peer import Peer
from harness.system import refusing

from .race import table

CROWDS = 1000, 50_000, 250_000
CREATIONS = 1000


def mean_creation(peer: Peer, count: int) -> float:
    """The mean, since a median would hide a sweep that comes now and then."""
    names, clock = f"map('ucx_shm_posix_timed_{{}}'.format, range({count}))", "__import__('time').perf_counter()"
    began, _, ended = peer.evaluate(f"{clock}, any(os.close(make(name)) for name in {names}), {clock}")
    peer.evaluate(f"any(map(shm_unlink, {names}))")
    return float(ended - began) / count


def measure(
    box: Box,
    rounds: int,
    title: str,
    env: Env,
    before: tuple[object, ...] = (),
    once_crowded: Callable[[], object] = lambda: None,
) -> None:
    box.shm("64m")
    maker, made = box.peer(env, before), 0
    first: dict[str, list[float]] = {}
    later: dict[str, list[float]] = {}
    for crowd in CROWDS:
        for filler in (folder / "filler" for folder in box.folders):
            filler.unlink(missing_ok=True)
        maker.evaluate(f"any(os.close(make(f'ucx_shm_posix_{{number}}')) for number in range({made}, {crowd}))")
        made, row = crowd, f"{crowd} names"
        once_crowded()
        for _ in range(rounds):
            peer = box.peer(env, before)
            first.setdefault(row, []).append(mean_creation(peer, 1))
            later.setdefault(row, []).append(mean_creation(peer, CREATIONS))
            peer.exit()
    table(f"A new process's first creation: {title}", first)
    table(f"Its later creations: {title}", later)
    maker.evaluate(f"any(shm_unlink(f'ucx_shm_posix_{{number}}') for number in range({made}))")
    eventually(lambda: not box.keepers())


def crowd_memfd(box: Box, rounds: int) -> None:
    measure(box, rounds, "memfd", PRELOAD)


def crowd_folder(box: Box, rounds: int) -> None:
    measure(box, rounds, "SHMSPILL_DIR with room", box.backing("tmpfs"))


def crowd_full_folder(box: Box, rounds: int) -> None:
    folder = box.folder(size="16m")
    env = {**PRELOAD, "SHMSPILL_DIR": folder}
    measure(box, rounds, "SHMSPILL_DIR full", env, once_crowded=lambda: box.fill(folder))


def crowd_no_keeper(box: Box, rounds: int) -> None:
    measure(box, rounds, "no keeper can start", PRELOAD, refusing("clone", errno.EPERM))
