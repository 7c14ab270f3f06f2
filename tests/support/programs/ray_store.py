"""usage: ray_store.py BYTES [LIBRARY]

Loads LIBRARY, starts Ray with an object store of BYTES and passes 200 MB through it to a worker.
Prints, as JSON, the size and file of the mapping in which the worker finds them: the store as it really is.
"""

import ctypes
import json
import os
import sys
import tempfile
from pathlib import Path

# By default Ray contacts outside addresses. Check these in its source before changing its version.
# It asks cloud metadata servers where it runs, unless it finds this file.
os.environ["HOME"] = tempfile.mkdtemp()
Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}\n")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
# It finds its own address by connecting to a public DNS server, unless clusters are off.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
# It asks a metadata server about any TPU that it detects.
LOCAL = {"address": "local", "_node_ip_address": "127.0.0.1", "include_dashboard": False, "resources": {"TPU": 0}}

import numpy  # noqa: E402
import ray  # noqa: E402


@ray.remote
def look(array):
    """The array's sum, and the mapping that holds it."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            span, *_, path = line.strip().split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            if start <= array.ctypes.data < end:
                return int(array.sum()), {"size": end - start, "file": path}


size, *libraries = sys.argv[1:]
for library in libraries:
    ctypes.CDLL(library)
ray.init(object_store_memory=int(size), num_cpus=1, num_gpus=0, **LOCAL)
numbers = numpy.arange(25_000_000)
total, store = ray.get(look.remote(ray.put(numbers)))
assert total == numbers.sum()
print(json.dumps(store))
ray.shutdown()
