"""usage: saving.py safetensors|torch|numpy MIB FILE. Saves that much, and checks what it can load again."""

import sys

import numpy

library, size, path = sys.argv[1:]
numbers = numpy.arange(int(size) << 17)
if library == "safetensors":
    import safetensors.numpy

    safetensors.numpy.save_file({"weights": numbers}, path)
    loaded = safetensors.numpy.load_file(path)["weights"]
elif library == "torch":
    import torch

    torch.save(torch.from_numpy(numbers), path)
    loaded = torch.load(path, mmap=True).numpy()
else:
    numpy.save(path, numbers)
    loaded = numpy.load(path, mmap_mode="r")
assert numpy.array_equal(loaded, numbers)
