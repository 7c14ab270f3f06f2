"""usage: many_files.py write|read COUNT. Small files in /dev/shm/many, a thousand to a folder."""

import sys
from pathlib import Path

task, count = sys.argv[1], int(sys.argv[2])
for number in range(count):
    path, contents = Path(f"/dev/shm/many/{number // 1000}/{number}"), b"%8d" % number * 500
    if task == "write":
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
        path.write_bytes(contents)
    else:
        assert path.read_bytes() == contents, path
