"""usage: python_sharing.py create [NAME] | read NAME | arrays MIB... | joblib MIB

The last two print the files that their arrays are mapped from.
"""

import ctypes
import multiprocessing
import sys
from multiprocessing import resource_tracker, shared_memory

SIZE = 100_000_003
BLOCK = bytes(range(251)) * 4099


def pieces(array):
    memory = memoryview(array).cast("B")
    return (memory[at : at + len(BLOCK)] for at in range(0, len(memory), len(BLOCK)))


def fill(array):
    for piece in pieces(array):
        piece[:] = BLOCK[: len(piece)]


def is_filled(array):
    return all(bytes(piece) == BLOCK[: len(piece)] for piece in pieces(array))


def mapped_from(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            if start <= address < end:
                return line[line.index("/") :].strip()


task, *words = sys.argv[1:]
if task == "create":
    resource_tracker.register = lambda *_: None  # Or it would remove the name when this process exits.
    segment = shared_memory.SharedMemory(*words, create=True, size=SIZE)
    fill(segment.buf)
    print(segment.name)
elif task == "read":
    segment = shared_memory.SharedMemory(*words)
    assert segment.size == SIZE and is_filled(segment.buf)
    segment.close()
    segment.unlink()
elif task == "arrays":
    for array in [multiprocessing.Array("B", int(size) << 20).get_obj() for size in words]:
        writer = multiprocessing.get_context("fork").Process(target=fill, args=(array,))
        writer.start()
        writer.join()
        assert is_filled(array)
        print(mapped_from(ctypes.addressof(array)))
elif task == "joblib":
    import joblib
    import numpy

    def look(array):
        return int(array.sum()), mapped_from(array.ctypes.data)

    numbers = numpy.arange(int(*words) << 17)
    totals, paths = zip(*joblib.Parallel(2)(joblib.delayed(look)(numbers) for _ in range(2)), strict=True)
    assert set(totals) == {numbers.sum()}
    print(paths[0])
