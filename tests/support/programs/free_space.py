"""usage: free_space.py MODULE|LIBRARY...

Loads each, then prints the bytes that are free in /dev/shm, as statvfs, fstatvfs and statfs give them.
"""

import ctypes
import importlib
import os
import sys

for name in sys.argv[1:]:
    (ctypes.CDLL if "/" in name else importlib.import_module)(name)

for space in os.statvfs("/dev/shm"), os.fstatvfs(os.open("/dev/shm", os.O_RDONLY)):
    print(space.f_bavail * space.f_frsize)

# Python has no statfs, which is the call that Open MPI makes.
fields = (ctypes.c_long * 15)()
assert ctypes.CDLL(None).statfs(b"/dev/shm", fields) == 0
_type, block_size, _blocks, _free, available, *_ = fields
print(available * block_size)
