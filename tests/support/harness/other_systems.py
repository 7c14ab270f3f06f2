"""Older glibc, and aarch64 under qemu."""

from pathlib import Path

from . import Missing, selection, supplies
from .system import KERNEL


class System:
    """A loader and its libraries, and the programs built for them."""

    def __init__(self, arch: str, loader: Path, *folders: Path) -> None:
        self.loader: tuple[object, ...] = loader, "--library-path", ":".join(map(str, (loader.parent, *folders)))
        self.env = {"LD_PRELOAD": supplies.packages() / f"libshmspill-{arch}.so"}
        self.host = supplies.build_portable("host.c", "-no-pie", arch=arch)


def old_glibc(version: str) -> System:
    prefix = supplies.fetch(f"glibc-{version}")
    return System("x86_64", prefix / "x86_64-conda-linux-gnu/sysroot/lib64/ld-linux-x86-64.so.2", prefix / "lib")


def aarch64() -> System:
    selection.full_only()
    loader = Path("/usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1")
    # glibc loads libgcc_s to cancel a thread.
    if not (loader.exists() and loader.with_name("libgcc_s.so.1").exists()):
        raise Missing("needs the Debian packages libc6-arm64-cross and libgcc-s1-arm64-cross")
    if KERNEL < (6, 7):
        raise Missing("needs Linux 6.7, for a private binfmt_misc")
    system = System("aarch64", loader)
    # The keeper is started by exec, so qemu has to be registered: in a user namespace, for it alone.
    rule = rf":arm:M:18:\xb7\x00::{supplies.tool('qemu-aarch64-static', 'qemu-user-static')}:F"
    script = 'mount -t binfmt_misc x /proc/sys/fs/binfmt_misc && printf %s "$0" >/proc/sys/fs/binfmt_misc/register && exec "$@"'
    system.loader = (
        "unshare",
        "-Urm",
        "sh",
        "-c",
        script,
        rule,
        "env",
        f"LD_PRELOAD={system.env['LD_PRELOAD']}",
        *system.loader,
    )
    return system
