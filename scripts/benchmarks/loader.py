"""usage: loader.py BATCH_BYTES BATCHES [KEPT_MIB]. At each turn (see relay.py), prints a new DataLoader's seconds a batch.

The job first takes KEPT_MIB of shared tensors, and keeps them throughout.
"""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset

ROWS = 4


class Rows(Dataset[torch.Tensor]):
    def __init__(self, width: int, count: int) -> None:
        self.row, self.count = torch.ones(width, dtype=torch.int32), count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.row


def turn(size: int, count: int) -> None:
    warm_up, start = 20, 0.0
    for at, batch in enumerate(DataLoader(Rows(size // 4 // ROWS, ROWS * (warm_up + count)), ROWS, num_workers=2), 1):
        assert batch[:, ::256].all()
        if at == warm_up:
            start = time.monotonic()
        elif at == warm_up + count:
            print("seconds batch", (time.monotonic() - start) / count)


torch.set_num_threads(1)
kept = [torch.ones(1 << 18).share_memory_() for _ in range(int(sys.argv[3]) if sys.argv[3:] else 0)]
# Smaller ones take what room those have left.
kept += [torch.ones(1 << 10).share_memory_() for _ in range(256 if kept else 0)]
print("ready", flush=True)
for _ in sys.stdin:
    turn(int(sys.argv[1]), int(sys.argv[2]))
    print("ready", flush=True)
