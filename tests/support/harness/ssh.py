"""A real sshd on loopback, in the confinement, as a stand-in for an MPIJob's worker pod."""

from pathlib import Path

from . import confinement, sandbox, supplies
from .box import Box, Env, eventually

WORKER = "worker"
STATE = Path("/run/ssh")


class Worker:
    """It has its own keys, settings and users, and asks no name server. Make it outside the box, which cannot download."""

    def __init__(self) -> None:
        confinement.require()
        self.programs = supplies.fetch("openssh") / "bin"
        # The command that logs in, less the host's name.
        self.client = f"{self.programs}/ssh -F {STATE}/ssh_config"

    def start(self, box: Box, env: Env) -> None:
        """`env` is sshd's environment, as a pod's would be."""
        confinement.enter(box)
        # sshd's unprivileged part is shut into /var/empty.
        sandbox.mount("scratch", "/var", "tmpfs", options="mode=755")
        for folder in STATE, Path("/var/empty"), Path("/var/log"):
            folder.mkdir(0o755)
        # It is no interface's address, so a launcher takes the worker for another machine.
        confinement.replace("/etc/hosts", f"127.0.0.1 localhost {confinement.HOST}\n127.0.0.2 {WORKER}\n")
        confinement.replace("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        confinement.replace("/etc/passwd", f"root:x:0:0::{STATE}:/bin/sh\nsshd:x:1:1::/:/bin/false\n")
        for key in "host", "user":
            box.ok(self.programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", STATE / key)
        (STATE / "known_hosts").write_text(f"{WORKER} {(STATE / 'host.pub').read_text()}")
        (STATE / "ssh_config").write_text(f"""
            BatchMode yes
            IdentityAgent none
            IdentityFile {STATE}/user
            GlobalKnownHostsFile none
            UserKnownHostsFile {STATE}/known_hosts
            UpdateHostKeys no
        """)
        (STATE / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.2
            HostKey {STATE}/host
            AuthorizedKeysFile {STATE}/user.pub
            AuthenticationMethods publickey
            DisableForwarding yes
            PidFile none
            UseDNS no
            # Folders above the keys belong to the machine's root, who is a stranger here.
            StrictModes no
            SetEnv TMPDIR={box.tmp}
        """)
        server = self.programs / "sshd", "-D", "-e", "-f", STATE / "sshd_config"
        named = "unshare", "--uts", "sh", "-c", f'hostname {WORKER} && exec "$@"', "-"
        log = confinement.start_daemon(box, *named, *server, env=dict(env))
        assert eventually(lambda: "Server listening" in log.read_text()), log.read_text()
        assert box.ok(*self.client.split(), WORKER, "hostname").stdout == f"{WORKER}\n", log.read_text()
