"""When a cluster stops by itself, and whose work a stop would cost."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from humanfriendly import format_timespan

from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.gateway.allocation import Allocation
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.supervisor_pipe import SupervisorPipe
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.protocol.clock import TICK_SECONDS
from ipyray_runtime.registry import ClusterRecord

IDLE_SECONDS = 10 * 60
IDLE_SECONDS_WHILE_HOLDING = 24 * 3600
# However short the timeout, whoever started the cluster has time to join it.
_FIRST_JOIN_SECONDS = 5.0
# The notebook and the title of each thing.
Owned = list[tuple[str, str]]


@dataclass
class Lifetime:
    cluster: ClusterRecord
    supervisor: SupervisorPipe
    nodes: Nodes
    kernels: Kernels
    values: Values
    jobs: Jobs
    actors: Actors
    running_sweeps: Callable[[], Owned]
    allocation: Allocation = field(default_factory=Allocation)

    def running(self) -> Owned:
        jobs = [(job.spec.origin.notebook, job.title) for job in self.jobs.active.values()]
        return list(dict.fromkeys(jobs + self.running_sweeps()))

    def held(self) -> Owned:
        actors, values, unread = self.actors.by_name, self.values.by_key, self.jobs.unread()
        return [
            *((a.notebook, f"the actor `{a.name}`") for a in actors.values() if a.state != "dead"),
            *((v.origin.notebook, f"the kept value `{v.kept.name}`") for v in values.values()),
            *((job.spec.origin.notebook, f"the unread result of {job.title}") for job in unread),
        ]

    async def leave_ray(self) -> None:
        """End the actors, which would outlive the gateway on a Ray cluster that goes on."""
        if self.cluster.kind != "local":
            for actor in list(self.actors.by_name.values()):
                await actor.kill("ended with its cluster")

    async def watch(self) -> None:
        """Returns only if the supervisor has gone, and the cluster with it."""
        cluster = self.cluster
        last_used = now() + _FIRST_JOIN_SECONDS
        while True:
            await asyncio.sleep(TICK_SECONDS)  # which also keeps the loop's clock going
            self.kernels.tidy()
            self.jobs.tidy()
            if cluster.supervisor and not cluster.supervisor.is_alive():
                shut_down(cluster, "its supervisor process was killed")
                return
            if cluster.kind == "local" and self.nodes.is_dead(self.nodes.own):
                self.supervisor.stop_cluster("its head node stopped answering")
            if self.allocation.job:
                self._check_allocation()
            elif self.kernels.notebooks() or self.running():
                last_used = now()
            elif now() - last_used > (limit := self._idle_limit()):
                await self.leave_ray()
                reason = f"it was idle for {format_timespan(limit)}"
                self.supervisor.stop_cluster(reason, normal=True)

    def _check_allocation(self) -> None:
        # A sweep's job is an open one, and a sweep outlives its allocation.
        jobs = [job.title for job in self.jobs.active.values() if not job.is_open]
        at_stake = [*jobs, *(title for _, title in self.held())]
        last_work = now() if self.running() else self.jobs.last_end
        if why := self.allocation.check(last_work, at_stake, bool(self.jobs.unread())):
            self.supervisor.stop_cluster(why, normal=True)

    def _idle_limit(self) -> float:
        if (chosen := self.cluster.options.idle_timeout) is not None:
            return chosen
        return IDLE_SECONDS_WHILE_HOLDING if self.held() else IDLE_SECONDS
