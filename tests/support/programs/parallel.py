"""usage: parallel.py START_METHOD TASK...   Prints, as JSON, "OK" or the error of each task."""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import shared_memory

PATTERN = bytes(range(251)) * 20_000


def square(number):
    return number * number, os.getpid()


def check_squares(answers):
    squares, workers = zip(*answers, strict=True)
    assert squares == tuple(number * number for number in range(20))
    assert os.getpid() not in workers, "it ran serially"


def in_child(context, work, *arguments):
    child = context.Process(target=work, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0


def pool(context):
    with context.Pool(2) as workers:
        check_squares(workers.map(square, range(20)))


def executor(context):
    with ProcessPoolExecutor(2, context) as workers:
        check_squares(workers.map(square, range(20)))


def find_held_and_release(held):
    assert not held.acquire(block=False)
    held.release()


def lock(context):
    shared = context.Lock()
    shared.acquire()
    in_child(context, find_held_and_release, shared)
    assert shared.acquire(block=False)


def echo(questions, answers):
    for question in iter(questions.get, None):
        answers.put(-question)


def queue(context):
    # With room for one item, each side has to wake the other.
    questions, answers = context.Queue(1), context.Queue()
    child = context.Process(target=echo, args=(questions, answers))
    child.start()
    for question in *range(100), None:
        questions.put(question)
    assert [-answers.get() for _ in range(100)] == list(range(100))
    child.join()


def fill_array(shared):
    with shared.get_lock():
        memoryview(shared.get_obj()).cast("B")[:] = PATTERN


def array(context):
    shared = context.Array("B", len(PATTERN))
    in_child(context, fill_array, shared)
    assert bytes(shared.get_obj()) == PATTERN


def fill_segment(name):
    attached = shared_memory.SharedMemory(name)
    attached.buf[:] = PATTERN
    attached.close()


def segment(context):
    shared = shared_memory.SharedMemory(create=True, size=len(PATTERN))
    in_child(context, fill_segment, shared.name)
    assert bytes(shared.buf) == PATTERN
    shared.close()
    shared.unlink()


def joblib(_):
    import numpy
    from joblib import Parallel, delayed

    # An array of this size reaches the workers as a mapped file.
    numbers = numpy.arange(1 << 20)
    check_squares(Parallel(2)(delayed(lambda all, at: square(int(all[at])))(numbers, at) for at in range(20)))


def loader(context):
    import torch
    from torch.utils.data import DataLoader

    rows = torch.arange(1 << 22).reshape(16, -1)
    for strategy in "file_descriptor", "file_system":
        torch.multiprocessing.set_sharing_strategy(strategy)
        batches = list(DataLoader(rows, batch_size=2, num_workers=2, multiprocessing_context=context))
        assert all(batch.is_shared() for batch in batches) and torch.equal(torch.cat(batches), rows)


def outcomes(method, tasks):
    found = {}
    for task in tasks:
        try:
            globals()[task](multiprocessing.get_context(method))
            found[task] = "OK"
        except Exception as error:
            found[task] = f"{type(error).__name__}: {error}"
    return found


if __name__ == "__main__":
    print(json.dumps(outcomes(sys.argv[1], sys.argv[2:])))
