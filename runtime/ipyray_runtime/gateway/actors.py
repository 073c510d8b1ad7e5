"""Actors by notebook and name: defining, addressing, restarting and killing them."""

import asyncio
import collections
import hashlib
import uuid
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING

from ipyray_runtime.engine.driver import RayNode
from ipyray_runtime.engine.failures import RayFailure
from ipyray_runtime.engine.resources import demand_of
from ipyray_runtime.errors import ActorDied, IpyrayError
from ipyray_runtime.gateway.definition import Definition
from ipyray_runtime.gateway.job import GatewayJob, part_like
from ipyray_runtime.gateway.job_blobs import JobBlobs
from ipyray_runtime.gateway.links import WorkerLink
from ipyray_runtime.gateway.replica import Replica
from ipyray_runtime.protocol import gateway_pb2 as pb

if TYPE_CHECKING:
    from ipyray_runtime.gateway.core import Gateway

LOG_LINES = 2000
_LINE_CHARACTERS = 2000


class GatewayActor:
    def __init__(self, gateway: "Gateway", spec: pb.JobSpec) -> None:
        self.gateway = gateway
        self.spec = spec
        self.notebook, self.name = spec.origin.notebook, spec.name
        self.demand = demand_of(spec.resources)
        self.group = spec.define_actor.replicas > 0
        self.concurrency = spec.define_actor.concurrency or 1
        self.replicas = [Replica(self, rank) for rank in range(spec.define_actor.replicas or 1)]
        self.blobs = JobBlobs(gateway, spec)  # the cell's inputs, for a restart
        self.interface = ""
        self.news: list[str] = []  # for whoever uses it next
        self.lines: collections.deque[str] = collections.deque(maxlen=LOG_LINES)

    @property
    def state(self) -> str:
        states = {replica.state for replica in self.replicas}
        return next(state for state in ("dead", "starting", "alive") if state in states)

    @property
    def file(self) -> Path:
        key = hashlib.sha256(self.replicas[0].ray_name.encode()).hexdigest()
        return Path(self.gateway.cluster.scratch, "actors", key)

    def log(self, rank: int, text: str) -> None:
        prefix = f"[rank {rank}] " if self.group else ""
        lines = text.splitlines(keepends=True)[-LOG_LINES:]
        self.lines.extend(prefix + line[:_LINE_CHARACTERS] for line in lines)

    def holding(self) -> pb.Holding:
        return pb.Holding(
            kind=pb.Holding.ACTOR,
            name=self.name,
            state=self.state,
            interface=self.interface,
            replicas=self.spec.define_actor.replicas,
        )

    def save(self) -> None:
        """So that the next gateway finds it."""
        holding = self.holding()
        holding.job.CopyFrom(self.spec)
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_bytes(holding.SerializeToString())


class Actors:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.by_name: dict[tuple[str, str], GatewayActor] = {}
        gateway.nodes.on_death.append(self._fail_replicas_on)

    def replicas(self) -> Iterator[Replica]:
        return (replica for actor in self.by_name.values() for replica in actor.replicas)

    def replica(self, key: str) -> Replica | None:
        """By its own id, or by its name or id in Ray."""
        known = (r for r in self.replicas() if key in (r.id, r.ray_name, r.ray and r.ray.id))
        return next(known, None) if key else None

    def get(self, notebook: str, name: str) -> GatewayActor:
        if actor := self.by_name.get((notebook, name)):
            return actor
        names = [other for owner, other in self.by_name if owner == notebook]
        near = get_close_matches(name, names, n=1)
        hint = f"; did you mean `{near[0]}`?" if near else ""
        raise ActorDied(f"this notebook has no actor named `{name}`{hint}")

    def address(self, job: GatewayJob) -> None:
        """Give a job a part on each replica that it is meant for."""
        actor = self.get(job.spec.on.notebook, job.spec.on.name)
        while actor.news:
            job.notify(actor.news.pop(0))
        for index, rank in enumerate(job.spec.on.ranks or range(len(actor.replicas))):
            if rank >= len(actor.replicas):
                last = len(actor.replicas) - 1
                raise IpyrayError(f"`{actor.name}` has no rank {rank}; its last is {last}")
            label = f"rank {rank}" if actor.group else ""
            job.add(part_like(job.spec.parts[0], index, label), replica=actor.replicas[rank])
            job.labels.append(label)

    def restart(
        self, actor: GatewayActor, ranks: list[int], reason: str, restarts: int = 0
    ) -> GatewayJob:
        """Run the actor's cell again in new processes."""
        spec = pb.JobSpec()
        spec.CopyFrom(actor.spec)
        spec.id, spec.kind = uuid.uuid4().hex, pb.JobSpec.BACKGROUND
        job = Definition(self._gateway, spec)
        job.blobs.copy_inputs(actor.blobs)
        self._gateway.jobs.active[job.id] = job
        old = [actor.replicas[rank] for rank in ranks]
        for rank in ranks:
            actor.replicas[rank] = Replica(actor, rank, restarts)
        job.build(actor, [actor.replicas[rank] for rank in ranks], old, reason)
        return job

    def restart_after_crash(self, replica: Replica) -> str:
        """Restart it if it may be, and say so."""
        actor, allowed = replica.actor, replica.actor.spec.define_actor.restarts
        current = self.by_name.get((actor.notebook, actor.name)) is actor
        if not current or replica not in actor.replicas or replica.restarts >= allowed:
            return ""
        self.restart(actor, [replica.rank], "restarted", replica.restarts + 1)
        note = f"was restarted ({replica.restarts + 1} of {allowed}), and its state was reset."
        if not replica.running:
            actor.news.append(f"{replica.title} crashed. It {note} `%why {actor.name}` says more.")
        return f"It {note}"

    async def kill(self, actor: GatewayActor, reason: str) -> None:
        actor.file.unlink(missing_ok=True)
        await asyncio.gather(*(replica.kill(reason) for replica in actor.replicas))

    async def serve_caller(self, link: WorkerLink, message: pb.FromWorker) -> None:
        """Help a worker with a call that it made straight through Ray."""
        replica = self.replica(message.interrupt_on or message.explain_death_of)
        if message.interrupt_on:
            if replica and replica.link:
                replica.link.send(pb.ToWorker(run=message.run, interrupt=True))
            return
        if replica:
            await asyncio.wait([replica.death], timeout=5)
        cause = replica.death.result().message if replica and replica.death.done() else ""
        link.send(pb.ToWorker(run=message.run, message=pb.Message(body=cause.encode())))

    async def adopt_survivors(self) -> None:
        """Find the actors of an earlier gateway."""
        for file in Path(self._gateway.cluster.scratch, "actors").glob("*"):
            holding = pb.Holding.FromString(file.read_bytes())
            actor = GatewayActor(self._gateway, holding.job)
            actor.interface = holding.interface
            try:
                actor.blobs.load()
            except IpyrayError:
                actor.spec.define_actor.restarts = 0  # its large inputs went with that gateway
            self.by_name[actor.notebook, actor.name] = actor
            for replica in actor.replicas:
                replica.ray = await self._gateway.launcher.find_actor(replica.ray_name)
                if replica.ray:
                    replica.state, replica.accepts_runs = "alive", True
                    self._gateway.observer.actor_created(replica)
                else:
                    replica.died(None)
            self._relink(actor)

    def _relink(self, actor: GatewayActor) -> None:
        """Any call makes the replicas open a link to this gateway."""
        self._gateway.jobs.submit(
            pb.JobSpec(
                id=uuid.uuid4().hex,
                origin=actor.spec.origin,
                work=pb.Work(call=pb.Call(operation=pb.Call.DESCRIBE)),
                parts=[pb.Part()],
                on=pb.ActorTarget(notebook=actor.notebook, name=actor.name),
            )
        ).watchers += 1

    def _fail_replicas_on(self, node: RayNode) -> None:
        for replica in list(self.replicas()):
            if replica.started and replica.started.node == node.id:
                replica.died(RayFailure("node died", node.death_message))

    def define(self, job: Definition) -> None:
        spec = job.spec
        old = self.by_name.get((spec.origin.notebook, spec.name))
        if spec.define_actor.keep_state and old and old.state == "alive":
            job.redefine(old)
            return
        if spec.define_actor.keep_state and old:
            job.notify(f"`{old.name}` was not alive, so there was no state to keep.")
        actor = GatewayActor(self._gateway, spec)
        job.check_room(actor)
        actor.blobs.copy_inputs(job.blobs)
        self.by_name[actor.notebook, actor.name] = actor
        job.build(
            actor, actor.replicas, old.replicas if old else [], "replaced by a new run of its cell"
        )
