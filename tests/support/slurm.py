"""A real Slurm cluster of one host, in a network namespace that has nothing but loopback. It needs root."""

import os
import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.harness import PATIENCE, wait_for

PROGRAMS = ("unshare", "nsenter", "ip", "munged", "slurmctld", "slurmd", "sbatch")
# Name lookups fail on a host whose only address is 127.0.0.1. The namespace lasts until cat's input closes.
NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo ready && exec cat"


@dataclass(frozen=True)
class Cluster:
    namespace: str
    config: Path

    def start(self, *command, **details):
        """Start a program that can reach the cluster."""
        entering = ["nsenter", f"--net={self.namespace}", *map(str, command)]
        details = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **details}
        return subprocess.Popen(
            entering, env={**os.environ, "SLURM_CONF": str(self.config)}, text=True, **details
        )

    def ask(self, *command):
        return self.start(*command).communicate(timeout=PATIENCE)[0]

    def queued(self):
        """The IDs of the jobs that wait or run."""
        return sorted(map(int, self.ask("squeue", "--noheader", "--format=%i").split()))

    def jobs(self):
        """Slurm's record of every job, by its ID."""
        lines = self.ask("scontrol", "--oneliner", "show", "jobs").splitlines()
        records = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if line.startswith("JobId=")]
        return {int(record["JobId"]): record for record in records}


@contextmanager
def running_cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # a socket's path must be short
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", NETWORK], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        stack.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n", "could not make a network namespace"
        cluster = Cluster(f"/proc/{holder.pid}/ns/net", _configure(folder))
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def serve(*command, until):
            daemon = stack.enter_context(cluster.start(*command, stdout=log))
            stack.callback(daemon.terminate)
            wait_for(lambda: daemon.poll() is not None or until())
            assert daemon.poll() is None, (folder / "daemons.log").read_text()

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log")]
        serve("munged", "--foreground", f"--socket={folder}/munge", *files, until=(folder / "munge").exists)
        serve("slurmctld", "-D", "-c", until=lambda: "UP" in cluster.ask("scontrol", "ping"))
        serve("slurmd", "-D", until=lambda: cluster.ask("sinfo", "--noheader", "--format=%T") == "idle\n")
        stack.callback(_drain, cluster)
        yield cluster


def _drain(cluster):
    cluster.ask("scancel", "--partition=main")
    wait_for(lambda: not cluster.queued())


def _configure(folder):
    folder.chmod(0o755)
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    host = socket.gethostname().split(".")[0]
    settings = {
        "ClusterName": "loopback",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/munge",
        "StateSaveLocation": folder / "state",
        "SlurmdSpoolDir": folder / "spool",
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "MinJobAge": 3600,
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000",
        "PartitionName": "main Nodes=ALL Default=YES State=UP MaxTime=60",
    }
    (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return folder / "slurm.conf"
