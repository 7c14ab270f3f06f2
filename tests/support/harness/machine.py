"""An emulated machine with Debian's kernel and no network, for what this one's kernel may lack."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from . import Missing, sandbox, supplies

END = "--- end"
# The kernel writes to the first serial port whenever it likes, so the script gets the second.
INIT = f"""#!/bin/sh
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/shm
exec >/dev/ttyS1 2>&1
sh /opt/script
echo '{END}'
stty -F /dev/ttyS1 sane  # It waits until the port has sent everything.
echo o >/proc/sysrq-trigger
sleep inf
"""
# On a busy host the emulated timer can be late, and the kernel's check of it would then panic.
KERNEL_OPTIONS = "console=ttyS0 quiet no_timer_check panic=-1 root=/dev/nvme0n1 rootwait rw init=/init"


def run(scratch: Path, files: Mapping[str, Path]) -> str:
    """Boots with the packaged library and `files` in /opt, and returns what the one called `script` prints."""
    if not sandbox.IS_REAL_ROOT:
        raise Missing("needs root, to make a Debian image")
    qemu, kernel = supplies.fetch("qemu"), next(supplies.fetch("kernel").glob("boot/vmlinuz-*"))
    root, disk = scratch / "root", scratch / "disk"
    root.mkdir()
    subprocess.run(["tar", "-C", root, "-xf", supplies.fetch("debian") / "root.tar"], check=True)
    shutil.copy(supplies.packages() / "libshmspill-x86_64.so", root / "opt/libshmspill.so")
    for name, path in files.items():
        shutil.copy(path, root / "opt" / name)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    subprocess.run([supplies.tool("mke2fs", "e2fsprogs"), "-qt", "ext4", "-d", root, disk, "2g"], check=True)
    shutil.rmtree(root)

    libraries = qemu / "usr/lib/x86_64-linux-gnu"
    env = {"LD_LIBRARY_PATH": f"{libraries}:{qemu}/lib/x86_64-linux-gnu", "QEMU_MODULE_DIR": f"{libraries}/qemu"}
    command = [qemu / "usr/bin/qemu-system-x86_64", "-L", qemu / "usr/share/qemu", "-L", qemu / "usr/share/seabios"]
    command += "-nodefaults -no-reboot -display none -accel tcg -smp 2 -m 2g".split()
    command += "-serial file:console -serial file:output".split()
    command += "-drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,drive=disk,serial=1".split()
    command += ["-kernel", kernel, "-append", KERNEL_OPTIONS]
    try:
        subprocess.run(command, stdin=subprocess.DEVNULL, cwd=scratch, env=env, timeout=600, check=True)
    finally:
        disk.unlink()
    said, has_ended, _ = (scratch / "output").read_text().partition(END)
    assert has_ended, said + (scratch / "console").read_text()
    return said
