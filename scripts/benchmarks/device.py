"""The benchmarks that need a GPU."""

import statistics
from pathlib import Path

from harness import MIB, gpu
from harness.box import Box, Env

from .race import NATIVE, Contender, Samples, contenders, duration, race

SOCKETS = "NCCL_SHM_DISABLE=1"


def _timed(box: Box, field: list[Contender], rounds: int, size: int) -> Samples:
    job = gpu.Job(4, "threads")
    print(f"\n{job}")

    def run(env: Env) -> str:
        outcome = job.run(box, env, "time", size)
        assert outcome.passed and outcome.transports == {"NET" if "NCCL_SHM_DISABLE" in env else "SHM"}, str(outcome)
        return outcome.log

    return race(box, field, rounds, run)


def all_reduce(box: Box, rounds: int) -> Samples:
    field = [
        *contenders(box)[:-1],
        Contender(SOCKETS, "16g", {"NCCL_SHM_DISABLE": 1}),
        Contender("cuMem host buffers", "16g", {"NCCL_CUMEM_HOST_ENABLE": 1}),
    ]
    samples = _timed(box, field, rounds, 256 * MIB)
    del samples["start"]
    print("All-reduce: the median and spread of each, and its speed against native")
    print(f"  {'bytes':>10}" + "".join(f"{each.name:>24}" for each in field) + f"{'memfd / no SHM':>16}")
    for size, times in samples.items():
        medians = {name: statistics.median(values) for name, values in times.items()}
        row = f"  {size:>10}"
        for values in times.values():
            low, middle, high = statistics.quantiles(values, method="inclusive")
            row += f"{duration(middle):>11}{(high - low) / middle:>6.1%}{medians[NATIVE] / middle:>6.3f}x"
        print(f"{row}{medians[SOCKETS] / medians['memfd']:>15.2f}x", flush=True)
    return samples


def plot(samples: Samples, path: Path, title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    sizes = [int(size) for size in samples]
    for name, marker in zip(next(iter(samples.values())), "osx+^v", strict=False):
        speeds = [int(size) / statistics.median(times[name]) / 1e9 for size, times in samples.items()]
        axes.plot(sizes, speeds, marker=marker, fillstyle="none", linewidth=1, label=name)
    axes.set_xscale("log", base=2)
    axes.set_xticks(
        [8, 1 << 9, 1 << 15, 1 << 20, 1 << 24, 1 << 28], ["8 B", "512 B", "32 KiB", "1 MiB", "16 MiB", "256 MiB"]
    )
    axes.set(xlabel="message size", ylabel="algorithm bandwidth (GB/s)", title=title)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)
