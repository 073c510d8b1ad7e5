"""The methods of the Gateway service in gateway.proto."""

import asyncio
import contextlib
import functools
import json
import platform
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass, field

from ipyray_runtime.engine.interface import EngineError
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.allocation import Allocation
from ipyray_runtime.gateway.api.holdings import Holdings
from ipyray_runtime.gateway.blobs import Blobs
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.handlers import ActionHandlers, Requests
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.job_blobs import ValueObserver
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.gateway.work.submission import Submissions
from ipyray_runtime.protocol import HEARTBEAT_SECONDS, PROTOCOL_VERSION
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_error


@dataclass
class GatewayService:
    cluster_id: str
    gateway_id: str
    nodes: Nodes
    kernels: Kernels
    pools: Pools
    blobs: Blobs
    jobs: Jobs
    submissions: Submissions
    holdings: Holdings
    tables: TableStore
    handlers: ActionHandlers
    observer: ValueObserver
    allocation: Allocation
    # Apart, so that a busy sweep's steering does not displace a button's press.
    _steerings: Requests = field(default_factory=Requests)
    _actions: Requests = field(default_factory=Requests)

    async def join(self, hello: pb.Hello) -> AsyncIterator[pb.Heartbeat]:
        _check_versions(hello)
        kernel = await self.kernels.join(hello)
        try:
            if kernel.notebook:
                self.pools.prepare_for(hello.kernel)
            while True:
                self.kernels.stay(kernel)
                notices, kernel.notices = kernel.notices, []
                yield pb.Heartbeat(
                    cluster=self.cluster_id,
                    gateway=self.gateway_id,
                    notebook=kernel.notebook,
                    notices=notices,
                    nodes_seen=len(self.nodes.by_id),
                    warning=self.allocation.warning,
                )
                await asyncio.sleep(HEARTBEAT_SECONDS)
        finally:
            self.kernels.leave(kernel)

    async def reserve(self, reservation: pb.Reservation) -> pb.Reservation:
        return pb.Reservation(pieces=self.blobs.reserve(reservation))

    async def put_chunk(self, chunk: pb.Chunk) -> pb.Empty:
        for one in (chunk, *chunk.more):
            await self.blobs.put_chunk(one)
        return pb.Empty()

    async def get_chunk(self, chunk: pb.Chunk) -> pb.Chunk:
        answer = await self._read(chunk)
        answer.more.extend([await self._read(one) for one in chunk.more])
        return answer

    async def hash_blocks(self, chunk: pb.Chunk) -> pb.Chunk:
        answer, *more = [await self.blobs.hash_blocks(one) for one in (chunk, *chunk.more)]
        answer.more.extend(more)
        return answer

    async def _read(self, chunk: pb.Chunk) -> pb.Chunk:
        if chunk.HasField("filed"):
            results = self.jobs.get(chunk.filed.job).blobs.results
            return pb.Chunk(data=results.read(chunk.filed, chunk.size))
        blob, _ = self.blobs.locate(chunk)
        try:
            return await self.blobs.get_chunk(chunk)
        except EngineError as error:
            fault = await self.observer.explain_lost_value(blob.label, blob.node, error.failure)
            raise to_error(fault) from None

    def submit(self, spec: pb.JobSpec) -> AsyncGenerator[bytes, None]:
        return _follow(lambda: self.submissions.submit(spec), 0)

    async def submit_once(self, spec: pb.JobSpec) -> bytes:
        async with contextlib.aclosing(self.submit(spec)) as batches:
            return await anext(batches)

    def watch(self, cursor: pb.Cursor) -> AsyncIterator[bytes]:
        return _follow(lambda: self.jobs.get(cursor.job), cursor.position)

    async def steer(self, steering: pb.Steering) -> pb.Empty:
        async def carry_out() -> None:
            self.submissions.steer(steering)

        await self._steerings.once(steering.request, carry_out)
        return pb.Empty()

    async def find(self, lookup: pb.Lookup) -> pb.Holdings:
        return pb.Holdings(holdings=self.holdings.find(lookup))

    async def release(self, lookup: pb.Lookup) -> pb.Empty:
        for key in lookup.keys:
            await self.holdings.release(key)
        return pb.Empty()

    async def changes(self, request: pb.ChangesRequest) -> pb.Json:
        changes = await self.tables.changes(list(request.tables), request.since, request.wait)
        return pb.Json(text=json.dumps(changes, allow_nan=False))

    async def act(self, action: pb.Action) -> pb.Json:
        perform = functools.partial(self.handlers.perform, action.name, action.arguments)
        return pb.Json(text=await self._actions.once(action.request, perform))


async def _follow(find: Callable[[], GatewayJob], position: int) -> AsyncGenerator[bytes, None]:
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
        job.unwatched_since = now()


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
