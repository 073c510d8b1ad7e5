"""The job that runs an actor's own cell."""

import asyncio
import sys
from typing import TYPE_CHECKING

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.job import GatewayJob, part_like
from ipyray_runtime.gateway.replica import Replica
from ipyray_runtime.gateway.run import Run
from ipyray_runtime.gateway.waiting import check_schedulable
from ipyray_runtime.protocol import gateway_pb2 as pb

if TYPE_CHECKING:
    from ipyray_runtime.gateway.actors import GatewayActor


class Definition(GatewayJob):
    _actor: "GatewayActor | None" = None
    _replicas: tuple[Replica, ...] = ()
    _creating: asyncio.Task[None] | None = None
    _in_place = False

    def check_room(self, actor: "GatewayActor") -> None:
        check_schedulable(self.gateway, [actor.demand] * len(actor.replicas), self.pinned_node())

    def build(
        self, actor: "GatewayActor", new: list[Replica], old: list[Replica], reason: str
    ) -> None:
        """Kill the `old` replicas, and run the cell in the `new`."""
        self._creating = self.gateway.spawn(self._create(actor, new, old, reason))
        self._start(actor, new)

    def redefine(self, actor: "GatewayActor") -> None:
        def shape(spec: pb.JobSpec) -> tuple[object, ...]:
            made = spec.define_actor
            return made.replicas, made.concurrency, spec.resources, spec.pip, spec.env, spec.node

        if shape(actor.spec) != shape(self.spec):
            raise IpyrayError(
                f"--keep-state keeps the process of `{actor.name}`, so its resources, replicas, "
                "concurrency and environment must be the same as before"
            )
        self._in_place = True
        self._start(actor, actor.replicas)

    def assignment_for(self, run: Run) -> pb.Assignment:
        assignment = super().assignment_for(run)
        assignment.define_actor, assignment.keep_state = True, self._in_place
        return assignment

    def conclude(self) -> None:
        actor = self._actor
        if actor and self.succeeded:
            if self._in_place:
                actor.spec = self.spec
                actor.blobs.copy_inputs(self.blobs)
            for replica in self._replicas:
                if replica.state == "starting":
                    replica.state = "alive"
                    replica.advance()
            actor.save()
        elif actor and not self._in_place:
            self.gateway.spawn(self._discard())
        self.finish()

    def _start(self, actor: "GatewayActor", replicas: list[Replica]) -> None:
        self._actor, self._replicas = actor, tuple(replicas)
        for replica in replicas:
            label = f"rank {replica.rank}" if actor.group else ""
            self.add(part_like(self.spec.parts[0], replica.rank, label), replica=replica)
            self.labels.append(label)
        self.launch()

    async def _create(
        self, actor: "GatewayActor", new: list[Replica], old: list[Replica], reason: str
    ) -> None:
        gateway = self.gateway
        try:
            await asyncio.gather(*(replica.kill(reason) for replica in old))
            placement = gateway.pools.placement(self.spec, actor.demand, self.pinned_node())
            for replica in new:
                if replica.state == "starting":
                    replica.ray = await gateway.launcher.create_actor(
                        replica.ray_name, placement, actor.concurrency
                    )
                    gateway.observer.actor_created(replica)
            if actor.group:
                await self._introduce(actor, new, old)
            for replica in new:
                replica.accepts_runs = True
                replica.advance()
        except Exception as error:
            self.abort(error)

    async def _introduce(
        self, actor: "GatewayActor", new: list[Replica], old: list[Replica]
    ) -> None:
        """Set what torch.distributed reads. A restarted rank keeps its group's meeting place."""
        if len(new) < len(actor.replicas):
            shared = old[0].environment
        elif first := new[0].ray:
            address, port = await first.rendezvous()
            shared = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}
        else:
            return
        if self.gateway.cluster.kind == "local":
            # Gloo would listen on the address of the host's name.
            shared["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        for replica in new:
            rank = {"RANK": str(replica.rank), "WORLD_SIZE": str(len(actor.replicas))}
            replica.environment = shared | rank

    async def _discard(self) -> None:
        reason = "never started, because its cell did not finish"
        await asyncio.gather(*(replica.kill(reason) for replica in self._replicas))
        if self._creating:
            # A process that was being made meanwhile must go too.
            await asyncio.wait([self._creating], timeout=15)
            self._creating.cancel()
            await asyncio.gather(*(replica.kill(reason) for replica in self._replicas))
