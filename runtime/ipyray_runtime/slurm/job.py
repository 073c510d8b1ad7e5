"""What a job runs on its nodes: `python -m ipyray_runtime.slurm.job ROLE FOLDER`.

The batch script becomes the head, which has srun start the other nodes. So nothing logs in to a
compute node, and the job ends when its cluster does.
"""

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.cluster import certificates, control
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, Listener
from ipyray_runtime.slurm import commands, ending, resources, script
from ipyray_runtime.slurm.folder import JobFolder, PublishedAllocation
from ipyray_runtime.slurm.sweeps import CarriedSweeps

JOIN_SECONDS = 300.0
# Before the time limit, and in a short job at most this share of its time.
WARNING_SECONDS, WARNING_SHARE = 600.0, 1 / 2
PAUSE_SECONDS, PAUSE_SHARE = 90.0, 1 / 4
_REQUEUE_SECONDS = 5.0
_MODULE = [sys.executable, "-P", "-m", "ipyray_runtime.slurm.job"]
_SIGNALLED = "Slurm ended its job"


class _Node:
    def __init__(self, folder: JobFolder, request: str = "request.json") -> None:
        self.folder, self.request = folder, folder.read(request)
        self.job = os.environ["SLURM_JOB_ID"]
        self.name = script.name_on_nodes(self.request["name"], self.job)
        self.options = resources.allocated(ClusterOptions(**self.request["options"]), os.environ)
        self.address = resources.node_address(os.environ)
        os.environ.update(self.request["variables"])
        if not self.options.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The node's own are other jobs'.


class _Head(_Node):
    def __init__(self, folder: JobFolder) -> None:
        super().__init__(folder)
        self.number = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        self.sweeps = CarriedSweeps(folder)
        self.began = time.time()
        self.ends = self.began + self.request["slurm"]["time"]
        # An administrator can change the limit.
        self.poller = commands.JobPoller(
            self.job, lambda: min(max((self.ends - time.time()) / 4, 10), 300)
        )

    def run(self) -> str:
        # Slurm requeues a job by itself too, after a preemption or a node's failure.
        if self.number and (why := self.sweeps.why_not_again(self.number - 1)):
            return f"it gave its new allocation back, because {why}"
        try:
            with _ending_with_this_process(self.name):
                return self._serve(self._start())
        except KeyboardInterrupt:
            preempted = ending.sign_in(self.folder.output())[0] == "PREEMPTED"
            if preempted and not self.sweeps.why_not_again(self.number):
                self._requeue()
            raise
        finally:
            for job in self.folder.jobs("node-*"):
                with suppress(IpyrayError):
                    commands.cancel(job)

    def _start(self) -> ClusterRecord:
        count, address = int(os.environ["SLURM_JOB_NUM_NODES"]), str(self.address)
        is_private = self.request["allow_public"] or not self.address.is_global
        if count > 1 and not is_private:
            raise IpyrayError(
                f"the nodes have public addresses such as {address}, and Ray's traffic between "
                "them is not encrypted. If the site's firewall shields them, add --allow-public"
            )
        certificate, key = certificates.kept_in(self.folder.path)
        listener = Listener(f"{address}:{resources.free_port(address)}", str(certificate), str(key))
        options = replace(self.options, idle_timeout=math.inf)  # until `_serve` has said otherwise
        node_ip = address if is_private else ""
        cluster, _ = control.start(self.name, options, listener=listener, node_ip=node_ip)
        access = {
            "ray_address": cluster.ray_address,
            "ray_token": cluster.ray_token_file.read_text(),
        }
        self.folder.write("invitation.json", access if is_private else None)
        with Client(cluster) as client:
            if count > 1:
                self._start_others(client, count)
            self.sweeps.resume(client)
            self._tell_gateway(client)
        reached = (cluster.id, cluster.token, listener.address, certificate.read_text())
        self.folder.publish(
            PublishedAllocation(
                self.number, self.name, *reached, cluster.started, cluster.cpus_per_node
            )
        )
        return cluster

    def _start_others(self, client: Client, count: int) -> None:
        flags = [f"--nodes={count - 1}", f"--ntasks={count - 1}", "--ntasks-per-node=1"]
        flags += [f"--exclude={os.environ['SLURMD_NODENAME']}", "--export=ALL", "--mpi=none"]
        # One node's end is not the others', and each has all of the job's CPUs there.
        flags += ["--kill-on-bad-exit=0", "--wait=0", "--cpu-bind=none"]
        srun = subprocess.Popen(
            ["srun", *flags, *_MODULE, "worker", str(self.folder.path)], stdin=subprocess.DEVNULL
        )
        deadline = time.monotonic() + JOIN_SECONDS
        while (joined := client.rows("cluster")[0]["nodes"]) < count:
            if srun.poll() is not None or time.monotonic() > deadline:
                raise IpyrayError(f"only {joined} of its {count} nodes joined")
            time.sleep(0.2)

    def _serve(self, cluster: ClusterRecord) -> str:
        has_asked = False
        with Client(cluster) as client:
            while cluster.is_running() and not self.folder.cancelled.exists():
                with suppress(IpyrayError):  # The supervisor replaces a gateway that has died.
                    self._tell_gateway(client)
                    running, left = self.sweeps.follow(client), self.ends - time.time()
                    if running and left < self._margin(PAUSE_SECONDS, PAUSE_SHARE):
                        self.sweeps.pause(client, running, self.number)
                    if left < _REQUEUE_SECONDS and not has_asked:
                        has_asked = True
                        if not self.sweeps.why_not_again(self.number):
                            print(ending.TIME_IS_UP, flush=True)
                            self._requeue()
                time.sleep(1)
        if self.folder.cancelled.exists():
            shut_down(cluster, "it was stopped on request", normal=True)
        return _reason(cluster)

    def _tell_gateway(self, client: Client) -> None:
        if (status := self.poller.latest) and status.state == "RUNNING":
            self.began, self.ends = status.start or self.began, status.end or self.ends
        warning = self._margin(WARNING_SECONDS, WARNING_SHARE)
        idle = self.request["options"]["idle_timeout"]
        client.act(actions.note_allocation(self.job, self.ends, warning, idle))

    def _margin(self, seconds: float, share: float) -> float:
        return min(seconds, share * (self.ends - self.began))

    def _requeue(self) -> None:
        """The job keeps its id, so that `scancel` also ends all that would come after."""
        try:
            commands.requeue(self.job)
        except IpyrayError as error:
            print(f"{ending.NOT_REQUEUED} {error}", flush=True)


def _run_worker(folder: JobFolder, request: str) -> str:
    node = _Node(folder, request)
    if not (access := folder.read("invitation.json")):
        raise IpyrayError("its head listens only on loopback, since its address is public")
    place = {"node_name": os.environ["SLURMD_NODENAME"], "node_ip": str(node.address)}
    with _ending_with_this_process(node.name):
        record = control.join(node.name, node.options, **place, **access)
        folder.write(f"joined-{node.job}", record.node_name)
        try:
            while record.is_running():
                time.sleep(1)
        except KeyboardInterrupt:
            time.sleep(1)  # The head goes first, or it would report the loss of this node.
            raise
    return _reason(record)


def _reason(record: ClusterRecord) -> str:
    file = record.end_reason_file
    return file.read_text() if file.exists() else "its supervisor process was killed"


@contextlib.contextmanager
def _ending_with_this_process(name: str) -> Iterator[None]:
    """A cluster has a session of its own, and so escapes a Slurm that tracks no cgroups."""
    waiting = ["sh", "-c", 'read -r _; exec "$@"', "sh", *_MODULE, "clean", name]
    guard = subprocess.Popen(waiting, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _clean(name)
        guard.kill()


def _clean(name: str) -> None:
    if record := registry.find(name):
        shut_down(record, _SIGNALLED)


def main(role: str, argument: str) -> int:
    if role == "clean":
        _clean(argument)
        return 0
    folder = JobFolder(Path(argument))
    os.environ["IPYRAY_HOME"] = str(folder.path.parent.parent)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 0
    try:
        if folder.cancelled.exists():
            reason = "it was stopped on request"
        elif role == "head":
            reason = _Head(folder).run()
        else:
            reason = _run_worker(folder, "request.json" if role == "worker" else f"{role}.json")
    except KeyboardInterrupt:
        reason = _SIGNALLED
    except (IpyrayError, OSError) as error:
        reason, status = str(error), 1
    # The others write to the head's output.
    opening = f"ipyray: {os.environ['SLURMD_NODENAME']}:" if role == "worker" else ending.ENDED
    print(opening, reason, flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
