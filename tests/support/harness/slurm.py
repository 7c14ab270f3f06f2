"""A real Slurm of one node, in the confinement."""

import os
import subprocess
from pathlib import Path

from . import confinement, sandbox, supplies
from .box import Box, eventually

STATE = Path("/run/slurm")
SETTINGS = {
    "ClusterName": "test",
    "SlurmctldHost": f"{confinement.HOST}(127.0.0.1)",
    "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
    "MailProg": "/bin/true",
    "SlurmUser": "root",
    "StateSaveLocation": STATE,
    "SlurmdSpoolDir": STATE / "spool",
    "SlurmdLogFile": "/var/log/steps",
    "SlurmdDebug": "debug2",
    "SlurmdParameters": "config_overrides",
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
    "SelectType": "select/cons_tres",
    "SelectTypeParameters": "CR_CPU",
    "ProctrackType": "proctrack/cgroup",
    "TaskPlugin": "task/none",
    "MpiDefault": "none",
    "NodeName": f"{confinement.HOST} NodeAddr=127.0.0.1 CPUs=4",
    "PartitionName": "all Nodes=ALL Default=YES State=UP",
}


class Slurm:
    """Make it outside the box, which cannot download. `freezer` is from `confinement.own_cgroup`."""

    def __init__(self, freezer: Path) -> None:
        confinement.require()
        self.packages, self.freezer = supplies.fetch("slurm"), freezer
        self.env: dict[str, object] = {"SLURM_CONF": STATE / "slurm.conf", "PATH": "/usr/bin:/usr/sbin"}

    def start(self, box: Box, **settings: object) -> None:
        confinement.enter(box, self.freezer)
        self.box = box
        self._install()
        STATE.joinpath("slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in (SETTINGS | settings).items()))
        STATE.joinpath("cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # Slurm resolves no address, not even loopback's, on a host that has only 127.0.0.1.
        box.ok("ip", "address", "add", "127.0.0.2/8", "dev", "lo", env=self.env)
        box.ok("mungekey", "--keyfile", STATE / "key", env=self.env)
        munge = "munged", "--foreground", "--force", "--origin=127.0.0.1", f"--key-file={STATE}/key"
        confinement.start_daemon(box, *munge, env=self.env)
        assert eventually(Path("/run/munge/munge.socket.2").exists)
        logs = [confinement.start_daemon(box, name, "-D", env=self.env) for name in ("slurmctld-wlm", "slurmd-wlm")]
        assert self.becomes_idle(), [log.read_text()[-2000:] for log in logs]

    def _install(self) -> None:
        """Lays the unpacked packages over /usr, and makes what their installation would."""
        for folder in STATE, Path("/run/munge"), Path("/var/lib/munge"), Path("/run/links/sbin"):
            folder.mkdir(parents=True)
        os.symlink("slurmstepd-wlm", "/run/links/sbin/slurmstepd")
        sandbox.mount("usr", "/usr", "overlay", options=f"lowerdir=/run/links:{self.packages}/usr:/usr")
        sandbox.mount("cgroups", "/sys/fs/cgroup", "tmpfs")
        os.mkdir("/sys/fs/cgroup/freezer")
        sandbox.mount("freezer", "/sys/fs/cgroup/freezer", "cgroup", options="freezer")

    def becomes_idle(self) -> bool:
        """Waits until no job, and no epilog, runs."""
        return eventually(lambda: self.run("sinfo", "--noheader", "--format=%t").stdout == "idle\n", 60)

    def run(self, *command: object) -> "subprocess.CompletedProcess[str]":
        """Runs a command as root. In the confinement, cgroup v1 does not let Slurm move another user's tasks."""
        return self.box.run(*command, env=self.env)

    def sbatch(self, script: str) -> "subprocess.CompletedProcess[str]":
        """Runs a batch script to its end. `stdout` is all that it printed."""
        (path := self.box.tmp / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
        done = self.run("sbatch", "--wait", "--output=job.out", path)
        return subprocess.CompletedProcess(done.args, done.returncode, (self.box.tmp / "job.out").read_text(), "")
