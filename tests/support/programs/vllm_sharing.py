"""usage: vllm_sharing.py queue|offload. vLLM's own classes, each side in a process of its own."""

import multiprocessing
import sys

from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.v1.kv_offload.cpu.shared_offload_region import SharedOffloadRegion

MIB = 1 << 20
spawn = multiprocessing.get_context("spawn")


def message(number):
    return bytes([number]) * 20 * MIB


def read_queue(handle):
    queue = MessageQueue.create_from_handle(handle, 0)
    queue.wait_until_ready()
    for number in range(12):
        assert queue.dequeue(timeout=30) == message(number)


def offload(rank, barrier):
    region = SharedOffloadRegion("engine", 64, rank, 2 * MIB, MIB, barrier=lambda: barrier.wait(30))
    for chunk in range(64):
        region.mmap_obj[(2 * chunk + rank) * MIB] = chunk + rank
    barrier.wait(30)
    assert all(region.mmap_obj[(2 * chunk + 1 - rank) * MIB] == chunk + 1 - rank for chunk in range(64))


if __name__ == "__main__":
    if sys.argv[1] == "queue":
        queue = MessageQueue(1, 1, connect_ip="127.0.0.1")
        others = [spawn.Process(target=read_queue, args=(queue.export_handle(),), daemon=True)]
        others[0].start()
        queue.wait_until_ready()
        for number in range(12):
            queue.enqueue(message(number), timeout=30)
    else:
        barrier = spawn.Barrier(2)
        others = [spawn.Process(target=offload, args=(rank, barrier), daemon=True) for rank in (0, 1)]
        for other in others:
            other.start()
    for other in others:
        other.join()
        assert other.exitcode == 0
    print("OK")
