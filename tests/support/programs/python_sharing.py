"""usage: python_sharing.py create [NAME] | read NAME | array | joblib"""

import multiprocessing
import sys
from multiprocessing import resource_tracker, shared_memory

SIZE = 100_000_003
PATTERN = (bytes(range(251)) * (SIZE // 251 + 1))[:SIZE]


def fill(array):
    memoryview(array).cast("B")[:] = PATTERN


def mapped_from(part):
    with open("/proc/self/maps") as maps:
        return next(line[line.index("/") :].strip() for line in maps if part in line or "shmspill-1-" in line)


task, *name = sys.argv[1:]
if task == "create":
    resource_tracker.register = lambda *_: None  # Or it would remove the name when this process exits.
    segment = shared_memory.SharedMemory(*name, create=True, size=SIZE)
    fill(segment.buf)
    print(segment.name)
elif task == "read":
    segment = shared_memory.SharedMemory(*name)
    assert segment.size == SIZE and segment.buf == PATTERN
    segment.close()
    segment.unlink()
elif task == "array":
    array = multiprocessing.Array("B", SIZE, lock=True)
    writer = multiprocessing.get_context("fork").Process(target=fill, args=(array.get_obj(),))
    writer.start()
    writer.join()
    assert bytes(array.get_obj()) == PATTERN
    print(mapped_from("pym-"))
elif task == "joblib":
    import joblib
    import numpy

    def look(array):
        return int(array.sum()), mapped_from("joblib_memmapping")

    numbers = numpy.frombuffer(PATTERN, dtype=numpy.uint8)
    totals, paths = zip(*joblib.Parallel(2)(joblib.delayed(look)(numbers) for _ in range(2)), strict=True)
    assert set(totals) == {numbers.sum()}
    print(paths[0])
