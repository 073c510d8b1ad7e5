"""Starting the processes of an actor's replicas, and ending those whose cell did not finish."""

import asyncio
import sys
from dataclasses import dataclass

from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.gateway.pools import Pools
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
            if replica.state == "starting":
                name = replica.registered_name
                replica.ray = await self.engine.create_actor(name, placement, actor.concurrency)
                self.observer.actor_created(replica)
        if actor.group:
            await self._set_rendezvous(actor, new, old)
        for replica in new:
            replica.accepts_runs = True
            replica.advance()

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
