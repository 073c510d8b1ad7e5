"""Running an actor's own cell: for a new actor, in a living one, or again after a crash."""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from ipyray_runtime import log
from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.engine.resources import demand_of
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.event_loop import spawn
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.actor import ActorObserver, GatewayActor, Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.job_blobs import PinnedInputs
from ipyray_runtime.gateway.work.replacement import both_fit, what_is_held
from ipyray_runtime.gateway.work.replica_processes import ReplicaProcesses, discard, set_alive
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.gateway.work.waiting import Waiting
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.naming import registered_name, replica_name
from ipyray_runtime.registry import ClusterRecord

_REPLACED = "replaced by a new run of its cell"


@dataclass
class ActorDefinitions:
    """Makes, replaces, restarts and adopts actors."""

    cluster: ClusterRecord
    engine: Engine
    processes: ReplicaProcesses
    nodes: Nodes
    actors: Actors
    waiting: Waiting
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
        if old and old.state == "alive":
            self._start_beside(job, old)
        else:
            self._start_in_place_of(job, old)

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
            actor = self._new(holding.job, PinnedInputs())
            actor.generation, actor.last_generation = map(int, holding.key.split())
            self._take_name(actor)
            await self._end_successor(actor)
            actor.interface = holding.interface
            try:
                actor.inputs = pin(actor.spec)
            except IpyrayError:
                log.ignored()
                actor.spec.define_actor.restarts = 0  # its large inputs went with that gateway
            for replica in actor.replicas:
                replica.ray = await self.engine.find_actor(replica.registered_name)
                if replica.ray:
                    replica.state, replica.accepts_runs = "alive", True
                    self.observer.actor_created(replica)
                else:
                    replica.died(None)
            if living := [replica for replica in actor.replicas if replica.ray]:
                self._relink(actor, living)

    async def _end_successor(self, actor: GatewayActor) -> None:
        """One whose cell was running when its gateway was lost."""
        for rank in itertools.count() if actor.last_generation > actor.generation else ():
            name = replica_name(actor.notebook, actor.name, rank)
            found = await self.engine.find_actor(registered_name(name, actor.last_generation))
            if found is None:
                return
            await found.kill()

    def _new(self, spec: pb.JobSpec, inputs: PinnedInputs) -> GatewayActor:
        folder = Path(self.cluster.scratch, "actors")
        return GatewayActor(spec, inputs, folder, self.observer, self._restart_after_crash)

    def _take_name(self, actor: GatewayActor) -> None:
        if old := self.actors.by_name.get((actor.notebook, actor.name)):
            old.inputs = PinnedInputs()  # now: it and its replicas wait for a garbage collection
        self.actors.by_name[actor.notebook, actor.name] = actor

    def _relink(self, actor: GatewayActor, replicas: list[Replica]) -> None:
        """Any call makes the replicas open a link to this gateway."""
        work = pb.Work(call=pb.Call(operation=pb.Call.DESCRIBE))
        spec = pb.JobSpec(id=uuid.uuid4().hex, origin=actor.spec.origin, work=work)
        spec.parts.add()
        spec.on.notebook, spec.on.name = actor.notebook, actor.name
        job = self.new_job(spec)
        job.watchers += 1
        job.blobs.load()
        job.run_on(replicas)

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

    def _start_in_place_of(self, job: GatewayJob, old: GatewayActor | None) -> None:
        actor = self._new(job.spec, job.blobs.inputs)
        self._take_name(actor)
        self._build(job, actor, list(actor.replicas), old.replicas if old else [], _REPLACED)

    def _start_beside(self, job: GatewayJob, old: GatewayActor) -> None:
        """The old actor stays until the new one is ready, unless it is in the new one's way."""
        actor = self._new(job.spec, job.blobs.inputs)
        actor.generation = actor.last_generation = old.last_generation = old.last_generation + 1
        old.save()
        self.actors.successors.append(actor)
        job.predecessors = [replica.started.pid for replica in old.replicas if replica.started]

        async def create() -> None:
            fit = await both_fit(old, actor, job.pinned_node(), self.nodes, self.waiting)
            if not (fit or job.stopping):
                job.notify(
                    f"There is no room for two of `{actor.name}`, so the old one ends first."
                )
                job.predecessors = []
                await self._replace(actor)
            await self.processes.create(job, actor, actor.replicas, [])

        async def conclude(endings: list[tuple[Run, pb.Ending]]) -> None:
            beside = actor in self.actors.successors
            held = what_is_held(endings) if beside and old.state != "dead" else ""
            if job.succeeded and not held:
                if beside:
                    await self._replace(actor)
                set_alive(actor, actor.replicas)
                return
            if beside:
                self.actors.successors.remove(actor)
                actor.inputs = PinnedInputs()
            discarding = spawn(discard(actor.replicas, creating))
            if held and not job.called_off:
                await discarding
            if held and not job.called_off:
                job.notify(
                    f"The new `{actor.name}` needs {held} that the old one may hold, so the old "
                    "one ends, and the cell runs again."
                )
                job.start_over()
                job.predecessors = []
                self._start_in_place_of(job, self.actors.by_name[actor.notebook, actor.name])
            elif beside and old.state == "alive":
                job.notify(f"The old `{actor.name}` lives on, with its state.")

        creating, job.conclude = spawn(_or_abort(job, create())), conclude
        job.run_on(actor.replicas, by_rank=True)

    async def _replace(self, actor: GatewayActor) -> None:
        old = self.actors.by_name[actor.notebook, actor.name]
        self.actors.successors.remove(actor)
        self._take_name(actor)
        await old.kill(_REPLACED)

    def _build(
        self, job: GatewayJob, actor: GatewayActor, new: list[Replica], old: list[Replica], why: str
    ) -> None:
        """Kill the `old` replicas, and run the cell in the `new`."""

        async def create() -> None:
            await asyncio.gather(*(replica.kill(why) for replica in old))
            await self.processes.create(job, actor, new, old)

        async def conclude(_: object) -> None:
            if job.succeeded:
                set_alive(actor, new)
            else:
                spawn(discard(new, creating))

        creating, job.conclude = spawn(_or_abort(job, create())), conclude
        job.run_on(new, by_rank=True)


def _redefine(job: GatewayJob, actor: GatewayActor) -> None:
    def shape(spec: pb.JobSpec) -> tuple[object, ...]:
        made = spec.define_actor
        group = made.replicas, made.torchrun
        return group, made.concurrency, spec.resources, spec.pip, spec.env, spec.node

    async def conclude(_: object) -> None:
        if job.succeeded:
            actor.spec, actor.inputs = job.spec, job.blobs.inputs
            actor.save()

    if shape(actor.spec) != shape(job.spec):
        raise IpyrayError(
            f"--keep-state keeps the process of `{actor.name}`, so its resources, replicas, "
            "concurrency and environment must be the same as before"
        )
    job.keeps_state, job.conclude = True, conclude
    job.run_on(actor.replicas, by_rank=True)


async def _or_abort(job: GatewayJob, work: Awaitable[None]) -> None:
    try:
        await work
    except Exception as error:
        job.abort(error)
