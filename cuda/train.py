"""A small DDP training run, under torchrun. Its 48 MiB batches come from DataLoader workers."""

import hashlib
import os
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

ROWS, WIDTH, BATCH, STEPS = 3072, 1024, 4, 6


class Samples(Dataset):
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        return torch.randn(ROWS, WIDTH, generator=torch.Generator().manual_seed(1000 * self.rank + index))


def main():
    rank = int(os.environ["RANK"])
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    torch.cuda.set_device(rank % torch.cuda.device_count())
    distributed.init_process_group("nccl")
    layers = torch.nn.Linear(WIDTH, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, WIDTH)
    model = DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for step, batch in enumerate(DataLoader(Samples(rank), BATCH, num_workers=2, timeout=40)):
        batch = batch.cuda()
        loss = torch.nn.functional.mse_loss(model(batch), batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        os.write(1, f"result {rank} loss {step} {loss.item().hex()}\n".encode())
    weights = b"".join(weight.detach().cpu().numpy().tobytes() for weight in model.parameters())
    os.write(1, f"result {rank} weights {hashlib.sha256(weights).hexdigest()}\n".encode())
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "/dev/shm/nccl-" in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            os.write(1, f"segment {end - start} {line[line.index('/') :]}\n".encode())
    distributed.destroy_process_group()


main()
