"""usage: numpy_mapping.py memmap|open_memmap write|read PATH. An array of 100 MB in a mapped file."""

import os
import sys

import numpy

NUMBERS = numpy.arange(12_500_001)

call, task, path = sys.argv[1:]
mapping = {"memmap": numpy.memmap, "open_memmap": numpy.lib.format.open_memmap}[call]
if task == "write":
    array = mapping(path, mode="w+", dtype=NUMBERS.dtype, shape=NUMBERS.shape)
    array[:] = NUMBERS
    array.flush()
else:
    # open_memmap takes the type and shape from the header, which was written before the file had its size.
    array = mapping(path, mode="r", dtype=NUMBERS.dtype)
    assert numpy.array_equal(array, NUMBERS)
    os.remove(path)
