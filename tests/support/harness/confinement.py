"""A second, tighter sandbox for orchestrators, whose daemons would change sysctls and cgroups if they could.

Inside, root is an ordinary user of the machine. So the kernel refuses it the machine's sysctls, cgroups and files.
It has loopback only, and sees neither the machine's processes nor its sockets in /run.
"""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from . import Missing, sandbox, supplies
from .box import Box, eventually, open_tests_to_all

FIRST_USER, USERS = 200_000, 65_536
PR_SET_DUMPABLE = 4
HOST = "node"


def require() -> None:
    if not sandbox.IS_REAL_ROOT:
        raise Missing("needs root, to lend a range of users")
    supplies.tool("ip", "iproute2")


@contextlib.contextmanager
def own_cgroup(hierarchy: str) -> Iterator[Path]:
    """An empty cgroup that the confined root may divide. Use it outside the sandbox."""
    if not Path("/sys/fs/cgroup", hierarchy, "cgroup.procs").exists():
        raise Missing(f"needs the cgroup hierarchy /sys/fs/cgroup/{hierarchy}")
    (group := Path("/sys/fs/cgroup", hierarchy, f"shmspill-test-{uuid.uuid4().hex[:8]}")).mkdir()

    def is_removed() -> bool:
        with contextlib.suppress(OSError):  # Its last processes may still be exiting.
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        return not group.exists()

    try:
        for path in group, *(group / name for name in ("cgroup.procs", "cgroup.threads", "tasks")):
            if path.exists():
                os.chown(path, FIRST_USER, FIRST_USER)
        yield group
    finally:
        assert eventually(is_removed)


def enter(box: Box, cgroup: Path | None = None) -> None:
    """Confines the rest of this test. `cgroup` becomes the root of its hierarchy."""
    open_tests_to_all()
    if cgroup:
        (cgroup / "cgroup.procs").write_text("0")
    _become_the_root_of_other_users()
    sandbox.renew(HOST, sandbox.NEW_CGROUPS)
    for folder in "/run", "/var/lib", "/var/log", "/var/tmp":
        sandbox.mount("scratch", folder, "tmpfs", options="mode=755")
    replace("/etc/hosts", f"127.0.0.1 localhost {HOST}\n")
    replace("/etc/resolv.conf", "nameserver 127.0.0.1\n")
    assert not os.access("/proc/sys/vm/overcommit_memory", os.W_OK) and not os.access("/etc", os.W_OK)


def replace(path: str, text: str) -> None:
    """Covers one of the machine's files."""
    (own := Path("/run", Path(path).name)).write_text(text)
    sandbox.mount(own, path, flags=sandbox.BIND)


def _become_the_root_of_other_users() -> None:
    """Only a process that stays outside may write the maps."""
    (ready, say_ready), confined = os.pipe(), os.getpid()
    if (mapper := os.fork()) == 0:
        try:
            os.read(ready, 1)
            for name in "uid_map", "gid_map":
                Path(f"/proc/{confined}/{name}").write_text(f"0 {FIRST_USER} {USERS}")
        finally:
            os._exit(0)
    assert sandbox.libc.unshare(sandbox.NEW_USER) == 0
    os.write(say_ready, b".")
    os.waitpid(mapper, 0)
    os.setgroups([])
    os.setgid(0)
    os.setuid(0)
    sandbox.libc.prctl(PR_SET_DUMPABLE, 1)


def start_daemon(box: Box, *command: object, env: dict[str, object] | None = None) -> Path:
    """Returns its log. It ends with the test."""
    with open(log := Path("/var/log", Path(str(command[0])).name), "w") as out:
        box.start(*command, env=env, privileged=True, stdout=out, stderr=out)
    return log
