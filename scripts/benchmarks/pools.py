"""Times the start of a multiprocessing pool, and the life and the round trip of a lock."""

import multiprocessing
import statistics
import time
from collections.abc import Callable

context = multiprocessing.get_context("fork")


def report(name: str, work: Callable[[], object], times: int) -> None:
    samples = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        samples.append(time.perf_counter() - began)
    print("seconds", name, statistics.median(samples))


def pool() -> None:
    with context.Pool(2) as workers:
        workers.map(abs, [1, 2])


def answer() -> None:
    while ping.acquire():
        pong.release()


def round_trip() -> None:
    ping.release()
    pong.acquire()


report("pool", pool, 30)
report("life", context.Lock, 1000)
ping, pong = context.Lock(), context.Lock()
ping.acquire()
pong.acquire()
context.Process(target=answer, daemon=True).start()
report("trip", round_trip, 10_000)
