"""Two ranks add up tensors with DeepSpeed's shared-memory operator, which takes 66 MiB for each."""

import multiprocessing
import multiprocessing.connection
import os
import sys

import torch
from deepspeed.ops.op_builder import ShareMemCommBuilder

RANKS, FLOATS = 2, 8 << 20


def all_reduce(rank):
    operator.initialize(RANKS, rank)
    # `initialize` maps a peer's buffer even while it is empty. In a real job, loading the model comes next.
    barrier.wait()
    pattern = (torch.arange(FLOATS) % 1000).float()
    # It alternates between two buffers.
    for turn in range(4):
        total = torch.ops.deepspeed.inference_all_reduce(pattern * (rank + 1) + turn)
        assert torch.equal(total, pattern * 3 + RANKS * turn)


os.environ |= {"LOCAL_SIZE": str(RANKS), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
operator = ShareMemCommBuilder().load()
fork = multiprocessing.get_context("fork")
barrier = fork.Barrier(RANKS)
ranks = [fork.Process(target=all_reduce, args=(rank,), daemon=True) for rank in range(RANKS)]
for rank in ranks:
    rank.start()
# A rank would spin for ever on a dead peer, so the first failure ends the job.
running = {rank.sentinel: rank for rank in ranks}
while running:
    rank = running.pop(multiprocessing.connection.wait(running)[0])
    rank.join()
    if rank.exitcode:
        sys.exit(f"a rank ended with {rank.exitcode}")
print("OK")
