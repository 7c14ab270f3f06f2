"""Python's part of real_tools.sh. It leaves /dev/shm/python and ./back for that to show."""

import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

LARGE = 70 << 20

tree = Path(shutil.copytree("source", "/dev/shm/python", symlinks=True))
for path in sorted(tree.rglob("*")):
    print(path, path.is_file(), path.is_symlink(), path.resolve(strict=True), path.samefile(tree / "notes"))
print([(each.name, each.inode() == each.stat().st_ino) for each in sorted(os.scandir(tree), key=os.fspath)])
shutil.move(tree / "train", "back")
shutil.copy2("back/cat/1.bin", tree / "new.bin")
(tree / "new.bin").replace(tree / "notes")

for make in tempfile.TemporaryFile, tempfile.NamedTemporaryFile:
    with make(dir="/dev/shm") as file:
        file.write(bytes(LARGE))
        about = os.fstat(file.fileno())
        print(about.st_size, about.st_nlink, oct(about.st_mode))

with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
    for journal, size in ("delete", LARGE), ("wal", 1):
        one, other = (sqlite3.connect(f"{folder}/{journal}.db", isolation_level=None) for _ in range(2))
        print(one.execute(f"pragma journal_mode={journal}").fetchall())
        one.execute("create table t(a)")
        one.execute("insert into t values(zeroblob(?))", [size])
        print(other.execute("select length(a) from t").fetchall(), sorted(os.listdir(folder)))
        one.close()
        other.close()
