"""The gateway's process. The supervisor starts it, with a channel to itself."""

import asyncio
import gc
import logging
import os
import sys
from pathlib import Path

from ipyray_runtime import log, registry
from ipyray_runtime.engine.launch import RayEngine
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.api.server import serve
from ipyray_runtime.gateway.assembly import assemble
from ipyray_runtime.gateway.event_loop import leave_out_pauses, spawn
from ipyray_runtime.gateway.monitor.cluster_monitor import ClusterMonitor
from ipyray_runtime.gateway.supervisor_pipe import SupervisorPipe
from ipyray_runtime.protocol import gateway_pb2, sweeps_pb2
from ipyray_runtime.protocol.naming import ray_namespace


async def run(supervisor: SupervisorPipe, folder: Path) -> None:
    supervisor.wait_for_ray()
    cluster = registry.read(folder)
    assert cluster
    try:
        engine = _join_ray(cluster)
        parts = await assemble(cluster, engine, supervisor, ClusterMonitor)
        await supervisor.ask("ready", engine.address)
        services = {
            gateway_pb2.DESCRIPTOR.services_by_name["Gateway"]: parts.service,
            sweeps_pb2.DESCRIPTOR.services_by_name["Sweeps"]: parts.sweeps,
        }
        server = await serve(cluster, services, parts.nodes.check_health)
    except Exception as error:
        log.logger.exception("the gateway could not start")
        supervisor.stop_cluster(f"its gateway could not start: {error}")
        await asyncio.sleep(10)
        return
    leave_out_pauses()
    spawn(parts.nodes.watch())
    spawn(parts.monitor.run())
    gc.freeze()  # Ray's modules would make each full collection a visible pause
    await parts.lifetime.watch()
    await server.stop(None)


def _join_ray(cluster: registry.ClusterRecord) -> RayEngine:
    namespace = ray_namespace(cluster.id)
    if cluster.kind == "local":
        return RayEngine(cluster.ray_address, namespace, cluster.scratch)
    from ipyray_runtime.engine.private_preflight import examine
    from ipyray_runtime.gateway import worker_code

    # Ray ends a gateway that loses its head, and the supervisor then starts the next.
    if examine(cluster.ray_address) != cluster.ray_identity:
        raise ClusterLost("Ray's head was restarted")
    packages = worker_code.gather(Path(cluster.scratch, "worker-code"))
    return RayEngine(cluster.ray_address, namespace, None, packages)


if __name__ == "__main__":
    log.send_to(logging.StreamHandler())
    asyncio.run(run(SupervisorPipe(int(sys.argv[1])), Path(sys.argv[2])))
    os._exit(0)  # Ray's own shutdown would wait for a cluster that has gone
