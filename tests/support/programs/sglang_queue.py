"""SGLang's own message queue, with the writer and the reader in a process each."""

import importlib
import importlib.util
import multiprocessing
import sys

# These packages' __init__ files import the whole GPU stack, which the queue does not use.
for package in "sglang", "sglang.srt.utils", "sglang.srt.distributed":
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
MessageQueue = importlib.import_module("sglang.srt.distributed.device_communicators.shm_broadcast").MessageQueue

# A message of 10 MiB or more would go by socket.
MESSAGES = [bytes([number]) * (9 << 20) for number in range(12)]


def read(handle):
    queue = MessageQueue.create_from_handle(handle, 0)
    queue.wait_until_ready()
    for message in MESSAGES:
        assert queue.dequeue() == message


if __name__ == "__main__":
    queue = MessageQueue(1, 1, connect_ip="127.0.0.1")
    reader = multiprocessing.get_context("spawn").Process(target=read, args=(queue.export_handle(),))
    reader.start()
    queue.wait_until_ready()
    for message in MESSAGES:
        queue.enqueue(message)
    reader.join()
    assert reader.exitcode == 0
    print("OK")
