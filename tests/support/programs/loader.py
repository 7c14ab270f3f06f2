"""usage: loader.py STRATEGY batches|few|orphan|soak"""

import contextlib
import os
import sys
import time
from pathlib import Path

import torch
from torch import multiprocessing
from torch.utils.data import DataLoader, Dataset


class Ramps(Dataset):
    def __init__(self, count, width):
        self.count, self.ramp = count, torch.arange(width, dtype=torch.int32)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.ramp * 3 + index


def checked_batches(count, size):
    data = Ramps(2 * count, size // 8)
    for at, batch in enumerate(DataLoader(data, batch_size=2, num_workers=2, prefetch_factor=4, timeout=20)):
        if at == 0:
            time.sleep(1)  # The workers get ahead, as they do while a model starts.
        assert torch.equal(batch, torch.stack([data[2 * at], data[2 * at + 1]]))
        yield at
    assert at == count - 1


def segments_of(process):
    """The shared memory that a process has mapped or open, as (device, inode): bytes."""
    segments = {}
    for line in (process / "maps").read_text().splitlines():
        addresses, permissions, _, device, inode, *_ = line.split()
        if permissions.endswith("s"):
            start, end = (int(address, 16) for address in addresses.split("-"))
            segments[os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)] = end - start
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It was closed meanwhile.
            if os.readlink(descriptor).startswith(("/memfd:", "/dev/shm/")):
                about = descriptor.stat()
                segments[about.st_dev, about.st_ino] = about.st_size
    return segments


def usage():
    """Descriptors, private KiB, segments and their KiB, of the job and its keeper.

    /proc/meminfo would also count the shared memory of the tests that run beside this one.
    """
    descriptors, private, segments = 0, 0, {}
    for process in Path("/proc").glob("[0-9]*"):
        # The sandbox's own processes are closed to us, and one that has ended has no RssAnon.
        with contextlib.suppress(OSError, IndexError):
            segments |= segments_of(process)
            descriptors += len(os.listdir(process / "fd"))
            private += int((process / "status").read_text().split("RssAnon:")[1].split()[0])
    return descriptors, private, len(segments), sum(segments.values()) >> 10


def usage_at_rest():
    """The usage once the workers have made all the batches that they may make ahead."""
    segments_before = None
    while True:
        descriptors, private, segments, shared = usage()
        if segments == segments_before:
            return descriptors, private, segments, shared
        segments_before = segments
        time.sleep(1)


torch.set_num_threads(1)
multiprocessing.set_sharing_strategy(sys.argv[1])
if sys.argv[2] == "batches":
    list(checked_batches(10, 48 << 20))
elif sys.argv[2] == "few":
    list(checked_batches(20, 4 << 20))
elif sys.argv[2] == "soak":
    for at in checked_batches(2100, 9 << 20):
        if at in (200, 2050):
            print("usage", *usage_at_rest())
else:
    keeps_the_manager_alive = torch.ones(1).share_memory_()
    queue = multiprocessing.SimpleQueue()
    producer = multiprocessing.Process(target=lambda: queue.put(torch.arange(12 << 20)))
    producer.start()
    producer.join()
    assert producer.exitcode == 0, f"the producer ended with {producer.exitcode}"
    assert torch.equal(queue.get(), torch.arange(12 << 20))
print("OK")
