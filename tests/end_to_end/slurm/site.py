"""A real Slurm: a login node with sshd, and two compute nodes without it. They share their homes.

Processes are tracked by their group, the weakest way, under which a daemon outlives its job. The
GPUs are device files that Slurm hands out, with nothing behind them.
"""

import contextlib
import shlex
import shutil
import subprocess

from tests.end_to_end.ssh import machines
from tests.harness import wait_for

NODES = ("n1", "n2")
_CONFIG = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmctldPidFile=/run/slurmctld.pid
SlurmdSpoolDir=/tmp/slurmd
SlurmdPidFile=/run/slurmd.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_interval=2,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
ReturnToService=2
GresTypes=gpu
NodeName=n[1-2] CPUs=8 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0
PartitionName=gpu Nodes=ALL
PartitionName=urgent Nodes=ALL PriorityTier=2
EnforcePartLimits=ALL
"""


def why_not():
    missing = not all(map(shutil.which, ("slurmctld", "slurmd", "munged")))
    return machines.why_not() or missing * "they need Slurm and munge"


class SlurmSite:
    def __init__(self):
        self.machines = machines.Machines(["login", *NODES])
        self.laptop = self.machines.laptop
        self.folder, homes = self.machines.root / "slurm", self.machines.root / "homes"
        self.login = self.machines.boot("login", homes=homes)
        self.nodes = [self.machines.boot(name, sshd=False, homes=homes) for name in NODES]

    def start(self):
        folder, config = self.folder, self.folder / "etc"
        config.mkdir(parents=True)
        (config / "slurm.conf").write_text(_CONFIG.format(folder=folder))
        (config / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--key-file={folder}/munge.key", "--pid-file=/run/pid", "--seed-file=/run/seed"]
        for host in (self.login, *self.nodes):
            host.shell(shlex.join(["mount", "--bind", str(config), "/etc/slurm"]))
            self._serve(host, "munged", "-F", "-f", "--socket=/run/munge.socket", *files)
            host.shell("timeout 60 sh -c 'until [ -S /run/munge.socket ]; do sleep 0.05; done'")
        self._serve(self.login, "slurmctld", "-D")
        for node in self.nodes:
            self._serve(node, "slurmd", "-D")
        wait_for(lambda: self.run("sinfo -h -p main -o '%t %D' || true") == "idle 2")

    def run(self, script):
        """On the login node, as root."""
        return self.login.shell(script).strip()

    def queue(self, fields="%T"):
        return self.run(f"squeue -h -o {shlex.quote(fields)}").splitlines()

    def fill(self, flags=""):
        """Another user's job takes every node; returns its id."""
        submit = f"sbatch --parsable -N2 --exclusive -t 30 -o /dev/null {flags} --wrap 'sleep 1800'"
        job = self.login.as_user("bob", f"cd /; {submit}").strip()
        wait_for(lambda: self.run(f"squeue -h -j {job} -o %T") == "RUNNING")
        return job

    @contextlib.contextmanager
    def replaced_squeue(self, script):
        """On the login node."""
        (file := self.folder / "squeue").write_text(f"#!/bin/sh\n{script}\n")
        self.run(f"chmod 755 {file}; mount --bind {file} /usr/bin/squeue")
        try:
            yield
        finally:
            self.run("umount --lazy /usr/bin/squeue")
            self.login.kill(lambda line: line == "sleep 600")

    def left_on_nodes(self):
        return [line for node in self.nodes for line in node.left_running()]

    def wait_until_clear(self):
        wait_for(lambda: not self.queue() and not self.left_on_nodes())

    def close(self):
        self.machines.close()

    def _serve(self, host, *words):
        with (self.folder / f"{words[0]}-{host.name}.log").open("w") as log:
            host.start(*words, stdout=log, stderr=log)
