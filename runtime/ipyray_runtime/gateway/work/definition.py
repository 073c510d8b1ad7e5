"""Running an actor's own cell: for a new actor, in a living one, or again after a crash."""

import asyncio
import sys
import uuid
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from ipyray_runtime import log
from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.engine.resources import demand_of
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.event_loop import spawn
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.gateway.work.actor import ActorObserver, GatewayActor, Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.job_blobs import PinnedInputs
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import ClusterRecord


@dataclass
class ActorDefinitions:
    """Makes, replaces, restarts and adopts actors."""

    cluster: ClusterRecord
    engine: Engine
    pools: Pools
    nodes: Nodes
    actors: Actors
    observer: ActorObserver
    new_job: Callable[[pb.JobSpec], GatewayJob]

    def define(self, job: GatewayJob) -> None:
        spec = job.spec
        old = self.actors.by_name.get((spec.origin.notebook, spec.name))
        if spec.define_actor.keep_state and old and old.state == "alive":
            _redefine(job, old)
            return
        if spec.define_actor.keep_state and old:
            job.notify(f"`{old.name}` was not alive, so there was no state to keep.")
        demands = [demand_of(spec.resources)] * (spec.define_actor.replicas or 1)
        self.nodes.check_schedulable(demands, job.pinned_node())
        actor = self._add(spec, job.blobs.inputs)
        if old:
            old.inputs = PinnedInputs()  # now: it and its replicas wait for a garbage collection
        reason = "replaced by a new run of its cell"
        self._build(job, actor, list(actor.replicas), old.replicas if old else [], reason)

    def restart(
        self, actor: GatewayActor, ranks: list[int], reason: str, restarts: int = 0
    ) -> GatewayJob:
        """Run the actor's cell again in new processes."""
        spec = deepcopy(actor.spec)
        spec.id, spec.kind = uuid.uuid4().hex, pb.JobSpec.BACKGROUND
        job = self.new_job(spec)
        job.blobs.inputs = actor.inputs
        old = [actor.replicas[rank] for rank in ranks]
        for rank in ranks:
            actor.replicas[rank] = Replica(actor, rank, restarts)
        self._build(job, actor, [actor.replicas[rank] for rank in ranks], old, reason)
        return job

    async def adopt_survivors(self, pin: Callable[[pb.JobSpec], PinnedInputs]) -> None:
        """Find the actors of an earlier gateway."""
        for file in Path(self.cluster.scratch, "actors").glob("*"):
            holding = pb.Holding.FromString(file.read_bytes())
            actor = self._add(holding.job, PinnedInputs())
            actor.interface = holding.interface
            try:
                actor.inputs = pin(actor.spec)
            except IpyrayError:
                log.ignored()
                actor.spec.define_actor.restarts = 0  # its large inputs went with that gateway
            for replica in actor.replicas:
                replica.ray = await self.engine.find_actor(replica.ray_name)
                if replica.ray:
                    replica.state, replica.accepts_runs = "alive", True
                    self.observer.actor_created(replica)
                else:
                    replica.died(None)
            self._relink(actor)

    def _add(self, spec: pb.JobSpec, inputs: PinnedInputs) -> GatewayActor:
        folder = Path(self.cluster.scratch, "actors")
        actor = GatewayActor(spec, inputs, folder, self.observer, self._restart_after_crash)
        self.actors.by_name[actor.notebook, actor.name] = actor
        return actor

    def _relink(self, actor: GatewayActor) -> None:
        """Any call makes the replicas open a link to this gateway."""
        work = pb.Work(call=pb.Call(operation=pb.Call.DESCRIBE))
        spec = pb.JobSpec(id=uuid.uuid4().hex, origin=actor.spec.origin, work=work)
        spec.parts.add()
        spec.on.notebook, spec.on.name = actor.notebook, actor.name
        job = self.new_job(spec)
        job.watchers += 1
        job.blobs.load()
        job.run_on(actor.replicas)

    def _restart_after_crash(self, replica: Replica) -> str:
        """Restart it if it may be, and say so."""
        actor, allowed = replica.actor, replica.actor.spec.define_actor.restarts
        if replica not in self.actors.replicas() or replica.restarts >= allowed:
            return ""
        self.restart(actor, [replica.rank], "restarted", replica.restarts + 1)
        note = f"was restarted ({replica.restarts + 1} of {allowed}), and its state was reset."
        if not replica.running:
            actor.news.append(f"{replica.title} crashed. It {note} `%why {actor.name}` says more.")
        return f"It {note}"

    def _build(
        self, job: GatewayJob, actor: GatewayActor, new: list[Replica], old: list[Replica], why: str
    ) -> None:
        """Kill the `old` replicas, and run the cell in the `new`."""

        async def create() -> None:
            try:
                await asyncio.gather(*(replica.kill(why) for replica in old))
                await self._create(actor, new, job.pinned_node())
                if actor.group:
                    await self._set_rendezvous(actor, new, old)
                for replica in new:
                    replica.accepts_runs = True
                    replica.advance()
            except Exception as error:
                job.abort(error)

        def conclude() -> None:
            if not job.succeeded:
                spawn(_discard(new, creating))
                return
            for replica in new:
                if replica.state == "starting":
                    replica.state = "alive"
                    replica.advance()
            actor.save()

        creating, job.before_finish = spawn(create()), conclude
        job.run_on(new, by_rank=True)

    async def _create(self, actor: GatewayActor, new: list[Replica], node: str) -> None:
        placement = self.pools.placement(actor.spec, actor.demand, node)
        for replica in new:
            if replica.state == "starting":
                name = replica.ray_name
                replica.ray = await self.engine.create_actor(name, placement, actor.concurrency)
                self.observer.actor_created(replica)

    async def _set_rendezvous(
        self, actor: GatewayActor, new: list[Replica], old: list[Replica]
    ) -> None:
        """Set what torch.distributed reads. A restarted rank keeps its group's address."""
        if len(new) < len(actor.replicas):
            shared = old[0].environment
        elif first := new[0].ray:
            address, port = await first.rendezvous()
            shared = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}
        else:
            return
        if self.cluster.kind == "local":
            # Gloo would listen on the address of the host's name.
            shared["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        for replica in new:
            rank = {"RANK": str(replica.rank), "WORLD_SIZE": str(len(actor.replicas))}
            replica.environment = shared | rank


def _redefine(job: GatewayJob, actor: GatewayActor) -> None:
    def shape(spec: pb.JobSpec) -> tuple[object, ...]:
        made = spec.define_actor
        return made.replicas, made.concurrency, spec.resources, spec.pip, spec.env, spec.node

    def conclude() -> None:
        if job.succeeded:
            actor.spec, actor.inputs = job.spec, job.blobs.inputs
            actor.save()

    if shape(actor.spec) != shape(job.spec):
        raise IpyrayError(
            f"--keep-state keeps the process of `{actor.name}`, so its resources, replicas, "
            "concurrency and environment must be the same as before"
        )
    job.keeps_state, job.before_finish = True, conclude
    job.run_on(actor.replicas, by_rank=True)


async def _discard(replicas: list[Replica], creating: asyncio.Task[None]) -> None:
    reason = "never started, because its cell did not finish"
    await asyncio.gather(*(replica.kill(reason) for replica in replicas))
    # A process that was being made meanwhile must go too.
    await asyncio.wait([creating], timeout=15)
    creating.cancel()
    await asyncio.gather(*(replica.kill(reason) for replica in replicas))
