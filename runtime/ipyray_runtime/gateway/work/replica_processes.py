"""Starting the processes of an actor's replicas, and ending those whose cell did not finish."""

import asyncio
import sys
from dataclasses import dataclass

from ipyray_runtime.engine.interface import Engine, Placement
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.gateway.work import torchrun
from ipyray_runtime.gateway.work.actor import ActorObserver, GatewayActor, Replica
from ipyray_runtime.gateway.work.job import GatewayJob


@dataclass
class ReplicaProcesses:
    engine: Engine
    pools: Pools
    observer: ActorObserver
    local: bool

    async def create(
        self, job: GatewayJob, actor: GatewayActor, new: list[Replica], old: list[Replica]
    ) -> None:
        placement = self.pools.placement(actor.spec, actor.demand, job.pinned_node())
        for replica in new:
            await self._start(replica, placement)
        if actor.spec.define_actor.torchrun:
            await self._seat(new, placement)
        if actor.group:
            await self._set_rendezvous(actor, new, old)
        seats = {replica.rank: replica.seat for replica in actor.replicas if replica.seat}
        for replica in new:
            if replica.seat:
                variables, replica.devices = torchrun.local_place(replica.rank, seats)
                replica.environment |= variables
            replica.accepts_runs = True
            replica.advance()

    async def _start(self, replica: Replica, placement: Placement) -> None:
        if replica.state == "starting":
            name, concurrency = replica.registered_name, replica.actor.concurrency
            replica.ray = await self.engine.create_actor(name, placement, concurrency)
            self.observer.actor_created(replica)

    async def _seat(self, new: list[Replica], placement: Placement) -> None:
        """Learn where Ray has put the replicas, and move those that are out of torchrun's order."""
        seats = [await replica.ray.seat() for replica in new if replica.ray]
        moving = []
        for replica, seat, node in zip(new, seats, torchrun.in_node_order(seats), strict=False):
            replica.seat = seat
            if seat.node != node and (misplaced := replica.ray):
                self.observer.killing_actor(replica, "moved to the node of its neighbouring ranks")
                replica.ray = None
                await misplaced.kill()
                moving.append((replica, node))
        for replica, node in moving:
            await self._start(replica, placement._replace(node=node))
        for replica, _ in moving:
            replica.seat = await replica.ray.seat() if replica.ray else None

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
        if self.local:
            # Gloo would listen on the address of the host's name.
            shared["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
            shared["NCCL_SOCKET_IFNAME"] = "lo"
        for replica in new:
            rank = {"RANK": str(replica.rank), "WORLD_SIZE": str(len(actor.replicas))}
            replica.environment = shared | rank


def set_alive(actor: GatewayActor, replicas: list[Replica]) -> None:
    for replica in replicas:
        if replica.state == "starting":
            replica.state = "alive"
            replica.advance()
    actor.save()


async def discard(replicas: list[Replica], creating: asyncio.Task[None]) -> None:
    reason = "never started, because its cell did not finish"
    await asyncio.gather(*(replica.kill(reason) for replica in replicas))
    # A process that was being made meanwhile must go too.
    await asyncio.wait([creating], timeout=15)
    creating.cancel()
    await asyncio.gather(*(replica.kill(reason) for replica in replicas))
