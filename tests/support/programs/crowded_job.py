"""usage: crowded_job.py FILE NCCL_SEGMENTS LIBNCCL RANKS SEGMENTS

Writes 20 MB to FILE while NCCL's ranks hold their segments, and a DataLoader holds its batches.
"""

import subprocess
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

path, program, library, ranks, segments = sys.argv[1:]
total = str(int(ranks) + 1)


def start_ranks(count, first):
    command = program, library, count, segments, "board", first, total
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


Path("board").unlink(missing_ok=True)
# They make their segments, and wait for the last rank.
early = start_ranks(ranks, "0")
assert [early.stdout.readline() for _ in range(int(ranks))] == ["created\n"] * int(ranks)
batches = list(DataLoader(torch.ones(8, 1 << 18), num_workers=2))
try:
    Path(path).write_bytes(b"x" * 20_000_000)
finally:
    late = start_ranks("1", ranks)
    assert [each.communicate()[0].endswith("OK\n") for each in (early, late)] == [True, True]
assert all(batch.all() for batch in batches)
