"""When a cluster stops by itself."""

import asyncio
import time

from humanfriendly import format_timespan

from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.gateway.core import Gateway

IDLE_SECONDS = 10 * 60
IDLE_SECONDS_WHILE_HOLDING = 24 * 3600
# However short the timeout, whoever started the cluster has time to join it.
_FIRST_JOIN_SECONDS = 5.0
_TICK_SECONDS = 0.5


def work(gateway: Gateway) -> list[tuple[str, str]]:
    """The notebook and title of all that is running."""
    jobs = [(job.spec.origin.notebook, job.title) for job in gateway.jobs.active.values()]
    return list(
        dict.fromkeys(jobs + [item for source in gateway.running_work for item in source()])
    )


async def leave_ray(gateway: Gateway) -> None:
    """End the actors, which would outlive the gateway on a Ray cluster that goes on."""
    if gateway.cluster.kind != "local":
        for actor in list(gateway.actors.by_name.values()):
            await gateway.actors.kill(actor, "ended with its cluster")


async def watch(gateway: Gateway) -> None:
    """Returns only if the supervisor has gone, and the cluster with it."""
    cluster = gateway.cluster
    last_used = time.monotonic() + _FIRST_JOIN_SECONDS
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        gateway.jobs.tidy()
        if cluster.supervisor and not cluster.supervisor.is_alive():
            shut_down(cluster, "its supervisor process was killed")
            return
        if cluster.kind == "local" and gateway.nodes.is_dead(gateway.engine.own_node):
            gateway.supervisor.stop_cluster("its head node stopped answering")
        if gateway.kernels.notebooks() or work(gateway):
            last_used = time.monotonic()
        elif time.monotonic() - last_used > (limit := _idle_limit(gateway)):
            await leave_ray(gateway)
            gateway.supervisor.stop_cluster(f"it was idle for {format_timespan(limit)}")


def _idle_limit(gateway: Gateway) -> float:
    if (chosen := gateway.cluster.options.idle_timeout) is not None:
        return chosen
    holding = (
        any(actor.state != "dead" for actor in gateway.actors.by_name.values())
        or gateway.values.by_key
        or any(job.unread for job in gateway.jobs.held.values())
    )
    return IDLE_SECONDS_WHILE_HOLDING if holding else IDLE_SECONDS
