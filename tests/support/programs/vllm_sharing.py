"""usage: vllm_sharing.py queue | offload MIB. vLLM's own classes, each side in a process of its own."""

import multiprocessing
import sys

from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.v1.kv_offload.cpu import shared_offload_region

MIB = 1 << 20
spawn, fork = (multiprocessing.get_context(way) for way in ("spawn", "fork"))


def message(number):
    return bytes([number]) * 20 * MIB


def read_queue(handle):
    queue = MessageQueue.create_from_handle(handle, 0)
    queue.wait_until_ready()
    for number in range(12):
        assert queue.dequeue(timeout=30) == message(number)


def offload(rank, chunks, barrier):
    """The ranks race to make the region. Here the loser always has it open before the winner gives it a size."""

    def meet(*_):
        barrier.wait(60)

    wait_for_size = shared_offload_region._wait_for_file_size
    shared_offload_region._wait_for_file_size = lambda *file: (meet(), wait_for_size(*file))
    region = shared_offload_region.SharedOffloadRegion(
        "engine", chunks, rank, 2 * MIB, MIB, barrier=meet, creator_memory_check=meet
    )
    for chunk in range(chunks):
        region.mmap_obj[(2 * chunk + rank) * MIB] = (chunk + rank) % 251
    meet()
    assert all(region.mmap_obj[(2 * chunk + 1 - rank) * MIB] == (chunk + 1 - rank) % 251 for chunk in range(chunks))


if __name__ == "__main__":
    if sys.argv[1] == "queue":
        queue = MessageQueue(1, 1, connect_ip="127.0.0.1")
        others = [spawn.Process(target=read_queue, args=(queue.export_handle(),), daemon=True)]
        others[0].start()
        queue.wait_until_ready()
        for number in range(12):
            queue.enqueue(message(number), timeout=30)
    else:
        chunks, barrier = int(sys.argv[2]) // 2, fork.Barrier(2)
        others = [fork.Process(target=offload, args=(rank, chunks, barrier), daemon=True) for rank in (0, 1)]
        for other in others:
            other.start()
    for other in others:
        other.join()
        assert other.exitcode == 0
    print("OK")
