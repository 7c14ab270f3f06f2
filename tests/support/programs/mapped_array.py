"""usage: mapped_array.py memmap|open_memmap|pyarrow|SharedArray write|read PATH. 100 MB in a mapped file."""

import os
import sys

import numpy

NUMBERS = numpy.arange(12_500_001)
SHAPE = {"dtype": NUMBERS.dtype, "shape": NUMBERS.shape}

call, task, path = sys.argv[1:]
if call == "pyarrow":
    import pyarrow

    if task == "write":
        with pyarrow.create_memory_map(path, NUMBERS.nbytes) as file:
            file.write(NUMBERS.data)
        sys.exit()
    array = numpy.frombuffer(pyarrow.memory_map(path).read_buffer(), NUMBERS.dtype)
elif call == "SharedArray":
    import SharedArray

    name = f"shm://{os.path.basename(path)}"
    array = SharedArray.create(name, **SHAPE) if task == "write" else SharedArray.attach(name)
else:
    mapping = {"memmap": numpy.memmap, "open_memmap": numpy.lib.format.open_memmap}[call]
    # open_memmap reads the type and shape from the header, which was written before the file had its size.
    array = mapping(path, mode="w+", **SHAPE) if task == "write" else mapping(path, mode="r", dtype=NUMBERS.dtype)

if task == "write":
    array[:] = NUMBERS
else:
    assert numpy.array_equal(array, NUMBERS)
    os.remove(path)
