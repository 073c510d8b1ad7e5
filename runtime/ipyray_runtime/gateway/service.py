"""The methods of the Gateway service in gateway.proto."""

import asyncio
import inspect
import json
import platform
import time
from collections.abc import AsyncIterator, Callable

from ipyray_runtime.engine.failures import EngineError
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway import holdings
from ipyray_runtime.gateway.core import Gateway
from ipyray_runtime.gateway.job import GatewayJob
from ipyray_runtime.protocol import HEARTBEAT_SECONDS, PROTOCOL_VERSION
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_error


class GatewayService:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def join(self, hello: pb.Hello) -> AsyncIterator[pb.Heartbeat]:
        gateway = self._gateway
        _check_versions(hello)
        kernel = await gateway.kernels.join(hello)
        try:
            if kernel.notebook:
                gateway.pools.welcome(hello.kernel)
            while True:
                notices, kernel.notices = kernel.notices, []
                yield pb.Heartbeat(
                    cluster=gateway.cluster.id,
                    gateway=gateway.id,
                    notebook=kernel.notebook,
                    notices=notices,
                    nodes_seen=len(gateway.nodes.by_id),
                )
                await asyncio.sleep(HEARTBEAT_SECONDS)
        finally:
            gateway.kernels.leave(kernel)

    async def reserve(self, reservation: pb.Reservation) -> pb.Reservation:
        return pb.Reservation(pieces=self._gateway.blobs.reserve(reservation))

    async def put_chunk(self, chunk: pb.Chunk) -> pb.Empty:
        await self._gateway.blobs.put_chunk(chunk)
        return pb.Empty()

    async def get_chunk(self, chunk: pb.Chunk) -> pb.Chunk:
        try:
            return await self._gateway.blobs.get_chunk(chunk)
        except EngineError as error:
            name, node = self._gateway.blobs.node_of(chunk.digest)
            fault = await self._gateway.observer.explain_lost_value(name, node, error.failure)
            raise to_error(fault) from None

    def submit(self, spec: pb.JobSpec) -> AsyncIterator[bytes]:
        return _follow(lambda: self._gateway.jobs.submit(spec), 0)

    def watch(self, cursor: pb.Cursor) -> AsyncIterator[bytes]:
        return _follow(lambda: self._gateway.jobs.get(cursor.job), cursor.position)

    async def steer(self, steering: pb.Steering) -> pb.Empty:
        self._gateway.jobs.steer(steering)
        return pb.Empty()

    async def find(self, lookup: pb.Lookup) -> pb.Holdings:
        return pb.Holdings(holdings=holdings.find(self._gateway, lookup))

    async def release(self, lookup: pb.Lookup) -> pb.Empty:
        for key in lookup.keys:
            self._gateway.values.release(key)
            self._gateway.jobs.release(key)
        return pb.Empty()

    async def changes(self, request: pb.ChangesRequest) -> pb.Json:
        tables = self._gateway.tables
        changes = await tables.changes(list(request.tables), request.since, request.wait)
        return pb.Json(text=json.dumps(changes, allow_nan=False))

    async def act(self, action: pb.Action) -> pb.Json:
        perform = self._gateway.actions.get(action.name)
        if perform is None:
            raise IpyrayError(f"the gateway has no action {action.name!r}")
        try:
            arguments = json.loads(action.arguments or "{}")
            inspect.signature(perform).bind(**arguments)
        except (ValueError, TypeError) as error:
            raise IpyrayError(f"bad arguments for {action.name}: {error}") from None
        return pb.Json(text=json.dumps(await perform(**arguments)))


async def _follow(find: Callable[[], GatewayJob], position: int) -> AsyncIterator[bytes]:
    job = find()
    job.watchers += 1
    labels = pb.Batch(labels=job.labels).SerializeToString()
    try:
        # A waiting cell needs no receipt: its first batch is often its last.
        if job.spec.kind == pb.JobSpec.WAITED:
            await job.log.wait(position)
        while True:
            batch, position = job.log.read(position)
            last = job.ended is not None and position >= job.log.end
            yield labels + batch
            if last:
                return
            labels = b""
            await job.log.wait(position)
    finally:
        job.watchers -= 1
        job.unwatched_since = time.monotonic()


def _check_versions(hello: pb.Hello) -> None:
    if hello.protocol != PROTOCOL_VERSION:
        raise IpyrayError(
            f"this ipyray speaks protocol {hello.protocol}, and the cluster's speaks "
            f"{PROTOCOL_VERSION}. Install the same release on both sides, or restart the cluster."
        )
    ours = platform.python_version()
    # Code travels as bytecode, which changes with each minor version.
    if hello.notebook and hello.python.split(".")[:2] != ours.split(".")[:2]:
        raise IpyrayError(
            f"this kernel runs Python {hello.python}, and the cluster Python {ours}. Use the same "
            "minor version, or start a cluster of its own with `%cluster start --name NAME`."
        )
