"""The gateway's process. The supervisor starts it, with a pipe to itself."""

import asyncio
import gc
import logging
import os
import sys
import traceback
from pathlib import Path

from ipyray_runtime.engine.driver import Engine
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway import lifetime, survey, tables
from ipyray_runtime.gateway.actions import Actions
from ipyray_runtime.gateway.core import Gateway
from ipyray_runtime.gateway.kernels import Kernel
from ipyray_runtime.gateway.server import serve
from ipyray_runtime.gateway.service import GatewayService
from ipyray_runtime.gateway.supervisor_pipe import SupervisorPipe
from ipyray_runtime.gateway.sweeps import service as sweeps
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.naming import ray_namespace
from ipyray_runtime.registry import ClusterRecord


async def run(supervisor: SupervisorPipe) -> None:
    cluster = supervisor.wait_for_ray()
    try:
        engine = _join_ray(cluster)
        gateway = Gateway(cluster, engine, supervisor)
        await _assemble(gateway)
        await supervisor.ask("ready", engine.address)
        server = await serve(gateway)
    except Exception as error:
        traceback.print_exc()
        supervisor.stop_cluster(f"its gateway could not start: {error}")
        await asyncio.sleep(10)
        return
    gateway.spawn(gateway.nodes.watch())
    gateway.spawn(gateway.observer.run())
    gc.freeze()  # Ray's modules would make each full collection a visible pause
    await lifetime.watch(gateway)
    await server.stop(None)


def _join_ray(cluster: ClusterRecord) -> Engine:
    namespace = ray_namespace(cluster.id)
    if cluster.kind == "local":
        return Engine(cluster.ray_address, namespace, cluster.scratch)
    from ipyray_runtime.engine.private_preflight import examine
    from ipyray_runtime.gateway import worker_code

    # Ray ends a gateway that loses its head, and the supervisor then starts the next.
    if examine(cluster.ray_address) != cluster.ray_identity:
        raise ClusterLost("Ray's head was restarted")
    packages = worker_code.gather(Path(cluster.scratch, "worker-code"))
    return Engine(cluster.ray_address, namespace, None, packages)


async def _assemble(gateway: Gateway) -> None:
    def forget(kernel: Kernel) -> None:
        gateway.blobs.forget_kernel(kernel.hello.kernel)
        gateway.values.forget_kernel(kernel.hello.kernel)

    gateway.kernels.on_gone.append(forget)
    gateway.services.append((pb.DESCRIPTOR.services_by_name["Gateway"], GatewayService(gateway)))
    await gateway.nodes.survey()
    await gateway.links.listen()
    tables.install(gateway)
    Actions(gateway).install()
    await survey.install(gateway)
    sweeps.install(gateway)
    await gateway.actors.adopt_survivors()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    asyncio.run(run(SupervisorPipe(int(sys.argv[1]))))
    os._exit(0)  # Ray's own shutdown would wait for a cluster that has gone
