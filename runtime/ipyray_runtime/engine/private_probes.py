"""Asks Ray's GCS and raylets what they know, over their private gRPC services.

Everything here runs on the gateway's event loop, has a deadline, and returns plain values.
"""

import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, NamedTuple

import grpc
from ray._private.grpc_utils import init_grpc_channel
from ray._raylet import AuthenticationTokenLoader
from ray.core.generated import (
    common_pb2,
    gcs_pb2,
    gcs_service_pb2,
    gcs_service_pb2_grpc,
    node_manager_pb2,
    node_manager_pb2_grpc,
    pubsub_pb2,
)

from ipyray_runtime.log import logger
from ipyray_runtime.record.events import NodeReason, Reason
from ipyray_runtime.record.facts import (
    ActorFacts,
    ActorState,
    NoAnswer,
    NodeFacts,
    RayletDied,
    UsageReport,
    WorkerExit,
    WorkerGone,
)

TIMEOUT = 3.0
ACTORS_LISTED = 10_000
_POLL_SECONDS = 60.0
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 256 * 2**20),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
_ACTOR_STATES: dict[str, ActorState] = {
    "ALIVE": "alive",
    "RESTARTING": "restarting",
    "DEAD": "dead",
}
_ACTOR_REASONS: dict[str, Reason] = {
    "WORKER_DIED": "worker",
    "OWNER_DIED": "owner",
    "NODE_DIED": "node",
    "RAY_KILL": "asked",
    "OUT_OF_SCOPE": "unused",
    "REF_DELETED": "unused",
}
_NODE_REASONS: dict[str, NodeReason] = {
    "EXPECTED_TERMINATION": "stopped",
    "AUTOSCALER_DRAIN_PREEMPTED": "preempted",
    "AUTOSCALER_DRAIN_IDLE": "idle",
}
GcsUpdate = ActorFacts | NodeFacts | WorkerGone | UsageReport | RayletDied


class ObjectFacts(NamedTuple):
    id: str
    size: int


class WorkerFacts(NamedTuple):
    id: str
    pid: int
    actor: str
    resources: dict[str, float]
    busy: bool
    objects: list[ObjectFacts]
    gpus: frozenset[int] = frozenset()  # by their places among the node's


class RayletStats(NamedTuple):
    """A field that `events.Sample` has too goes into the samples."""

    store_used: int
    store_total: int
    spilled_ever: int  # since the raylet started
    overflow: int  # in files, because the store had no room and nothing could be spilled
    workers: list[WorkerFacts]


def open_channel(host: str, port: int | None = None) -> Any:
    """With Ray's own token and TLS settings. Without a port, `host` is a whole address."""
    address = host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return init_grpc_channel(address, _OPTIONS, asynchronous=True)


def ray_token() -> str:
    """Only so that it can be kept out of the record."""
    header = AuthenticationTokenLoader.instance().get_token_for_http_header()
    return "".join(header.values()).removeprefix("Bearer ")


async def answer(call: Awaitable[Any]) -> Any:
    try:
        return await call
    except grpc.RpcError as error:
        raise no_answer(error) from None


def no_answer(error: Any) -> NoAnswer:
    details = error.details() or ""
    return NoAnswer(f"{error.code().name}: {details}"[:300], "Connection refused" in details)


class Gcs:
    def __init__(self, address: str) -> None:
        self._channel = channel = open_channel(address)
        self._nodes = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(channel)
        self._actors = gcs_service_pb2_grpc.ActorInfoGcsServiceStub(channel)
        self._workers = gcs_service_pb2_grpc.WorkerInfoGcsServiceStub(channel)
        self._resources = gcs_service_pb2_grpc.NodeResourceInfoGcsServiceStub(channel)

    async def ping(self) -> None:
        request = gcs_service_pb2.GetClusterIdRequest()
        await answer(self._nodes.GetClusterId(request, timeout=TIMEOUT))

    async def nodes(self) -> list[NodeFacts]:
        request = gcs_service_pb2.GetAllNodeInfoRequest()
        reply = await answer(self._nodes.GetAllNodeInfo(request, timeout=TIMEOUT))
        return [_node(node) for node in reply.node_info_list]

    async def actors(self) -> list[ActorFacts]:
        request = gcs_service_pb2.GetAllActorInfoRequest(limit=ACTORS_LISTED)
        reply = await answer(self._actors.GetAllActorInfo(request, timeout=4 * TIMEOUT))
        return [_actor(actor.actor_id, actor) for actor in reply.actor_table_data]

    async def actor(self, actor_id: str) -> ActorFacts | None:
        request = gcs_service_pb2.GetActorInfoRequest(actor_id=bytes.fromhex(actor_id))
        reply = await answer(self._actors.GetActorInfo(request, timeout=TIMEOUT))
        actor = reply.actor_table_data
        return _actor(actor.actor_id, actor) if actor.actor_id else None

    async def worker_exit(self, worker_id: str) -> WorkerExit | None:
        """None while Ray takes the worker to be alive."""
        request = gcs_service_pb2.GetWorkerInfoRequest(worker_id=bytes.fromhex(worker_id))
        reply = await answer(self._workers.GetWorkerInfo(request, timeout=TIMEOUT))
        worker = reply.worker_table_data
        if worker.is_alive or not reply.HasField("worker_table_data"):
            return None
        return WorkerExit(
            node=worker.worker_address.node_id.hex(),
            pid=worker.pid,
            exit_type=common_pb2.WorkerExitType.Name(worker.exit_type),
            detail=worker.exit_detail,
            memory=getattr(worker, "memory_used_bytes_at_death", 0) or None,
        )

    async def unmet_demand(self) -> list[dict[str, float]]:
        """The shapes of the requests that wait for resources."""
        request = gcs_service_pb2.GetAllResourceUsageRequest()
        reply = await answer(self._resources.GetAllResourceUsage(request, timeout=TIMEOUT))
        return [
            _plain_resources(demand.shape.items())
            for demand in reply.resource_usage_data.resource_load_by_shape.resource_demands
            if demand.num_ready_requests_queued or demand.num_infeasible_requests_queued
        ]

    def changes(self) -> AsyncIterator[list[GcsUpdate]]:
        """Batches of updates on actors, nodes and workers; first an empty one, once subscribed."""
        stub = self._publisher("ControlPlanePubSubGcsServiceStub")
        channels = ("GCS_ACTOR_CHANNEL", "GCS_NODE_INFO_CHANNEL", "GCS_WORKER_DELTA_CHANNEL")
        return _subscription(stub, channels)

    def reports(self) -> AsyncIterator[list[GcsUpdate]]:
        """Batches of what the nodes' agents publish."""
        stub = self._publisher("ObservabilityPubSubServiceStub")
        channels = ("RAY_NODE_RESOURCE_USAGE_CHANNEL", "RAY_ERROR_INFO_CHANNEL")
        return _subscription(stub, channels)

    def _publisher(self, name: str) -> Any:
        """Ray 2.55 has one service for all channels."""
        stubs = vars(gcs_service_pb2_grpc)
        return (stubs.get(name) or stubs["InternalPubSubGcsServiceStub"])(self._channel)


class Raylet:
    def __init__(self, node: NodeFacts) -> None:
        self._channel = open_channel(node.address, node.raylet_port)
        self._stub = node_manager_pb2_grpc.NodeManagerServiceStub(self._channel)

    async def close(self) -> None:
        await self._channel.close()

    async def worker_pids(self, timeout: float = TIMEOUT) -> list[int]:
        """Unlike `stats`, this waits for no worker, so it tests the raylet alone."""
        request = node_manager_pb2.GetWorkerPIDsRequest()
        return list((await answer(self._stub.GetWorkerPIDs(request, timeout=timeout))).pids)

    async def settings(self) -> dict[str, Any]:
        """Those that differ from Ray's defaults, but for any set through the environment."""
        request = node_manager_pb2.GetSystemConfigRequest()
        reply = await answer(self._stub.GetSystemConfig(request, timeout=TIMEOUT))
        return dict(json.loads(reply.system_config or "{}"))

    async def stats(self, *, objects: bool = False) -> RayletStats:
        request = node_manager_pb2.GetNodeStatsRequest(include_memory_info=objects)
        reply = await answer(self._stub.GetNodeStats(request, timeout=TIMEOUT))
        store = reply.store_stats
        return RayletStats(
            store_used=store.object_store_bytes_used,
            store_total=store.object_store_bytes_avail,
            spilled_ever=store.spilled_bytes_total,
            overflow=store.object_store_bytes_fallback,
            workers=[_worker(worker) for worker in reply.core_workers_stats if worker.pid],
        )


async def _subscription(stub: Any, channels: Sequence[str]) -> AsyncIterator[list[GcsUpdate]]:
    subscriber = secrets.token_bytes(28)
    commands = [pubsub_pb2.Command(channel_type=name, subscribe_message={}) for name in channels]
    joining = gcs_service_pb2.GcsSubscriberCommandBatchRequest(
        subscriber_id=subscriber, commands=commands
    )
    await answer(stub.GcsSubscriberCommandBatch(joining, timeout=TIMEOUT))
    yield []
    poll = gcs_service_pb2.GcsSubscriberPollRequest(subscriber_id=subscriber)
    while True:
        try:
            reply = await stub.GcsSubscriberPoll(poll, timeout=_POLL_SECONDS)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                raise no_answer(error) from None
            logger.debug("the GCS announced nothing for %.0f s", _POLL_SECONDS)
            continue
        if poll.publisher_id and reply.publisher_id != poll.publisher_id:
            raise NoAnswer("the GCS has been restarted")
        seen = poll.max_processed_sequence_id
        fresh = [one for one in reply.pub_messages if one.sequence_id > seen]
        poll.publisher_id = reply.publisher_id
        if fresh:
            poll.max_processed_sequence_id = fresh[-1].sequence_id
            if batch := [update for message in fresh if (update := _update(message))]:
                yield batch


def _update(message: Any) -> GcsUpdate | None:
    if message.HasField("actor_message"):
        return _actor(message.key_id, message.actor_message)
    if message.HasField("node_info_message"):
        return _node(message.node_info_message)
    if message.HasField("worker_delta_message"):
        gone = message.worker_delta_message
        return WorkerGone(gone.worker_id.hex(), gone.node_id.hex())
    if message.HasField("node_resource_usage_message"):
        node = message.key_id.decode().rpartition(":")[2]
        return UsageReport(node, message.node_resource_usage_message.json)
    if message.error_info_message.type == "raylet_died":
        return RayletDied(message.error_info_message.error_message)
    return None


def _node(node: Any) -> NodeFacts:
    reason = common_pb2.NodeDeathInfo.Reason.Name(node.death_info.reason)
    return NodeFacts(
        id=node.node_id.hex(),
        alive=node.state == gcs_pb2.GcsNodeInfo.ALIVE,
        address=node.node_manager_address,
        raylet_port=node.node_manager_port,
        agent_port=node.metrics_agent_port,
        resources=dict(node.resources_total),
        reason=_NODE_REASONS.get(reason, "unexpected"),
        detail=node.death_info.reason_message,
        ended=node.end_time_ms / 1000,
    )


def _actor(actor_id: bytes, actor: Any) -> ActorFacts:
    """Updates leave out what never changes, such as the names."""
    cause = actor.death_cause
    reason: Reason = ""
    detail = ""
    match cause.WhichOneof("context"):
        case "actor_died_error_context":
            context = cause.actor_died_error_context
            reason = _ACTOR_REASONS.get(type(context).Reason.Name(context.reason), "")
            detail = context.error_message
        case "creation_task_failure_context":
            reason = "startup"
            detail = cause.creation_task_failure_context.formatted_exception_string
        case "oom_context":
            reason = "worker"
        case str(other):
            reason, detail = "startup", getattr(cause, other).error_message
    owner = actor.owner_address.worker_id or cause.actor_died_error_context.owner_id
    return ActorFacts(
        id=actor_id.hex(),
        state=_ACTOR_STATES.get(gcs_pb2.ActorTableData.ActorState.Name(actor.state), "starting"),
        name=actor.name,
        class_name=actor.class_name.rpartition("<locals>.")[2],
        node=actor.address.node_id.hex(),
        worker=actor.address.worker_id.hex(),
        pid=actor.pid,
        restarts=actor.num_restarts,
        started=actor.start_time / 1000,
        ended=actor.end_time / 1000,
        owner_worker=owner.hex(),
        reason=reason,
        detail=detail,
    )


def _worker(worker: Any) -> WorkerFacts:
    held = [
        (name, sum(slot.allocation for slot in slots.resource_slots))
        for name, slots in worker.used_resources.items()
    ]
    sized = (one for one in worker.object_refs if one.object_size > 0)
    return WorkerFacts(
        id=worker.worker_id.hex(),
        pid=worker.pid,
        actor=worker.actor_id.hex() if worker.actor_id.strip(b"\xff") else "",
        resources=_plain_resources(held),
        busy=worker.num_running_tasks > 0,
        objects=[ObjectFacts(one.object_id.hex(), one.object_size) for one in sized],
        gpus=frozenset(
            slot.slot
            for name, slots in worker.used_resources.items()
            if name.partition("_group_")[0] == "GPU"
            for slot in slots.resource_slots
        ),
    )


def _plain_resources(amounts: Any) -> dict[str, float]:
    """Without Ray's bookkeeping: a placement group lists each amount under two names."""
    plain: dict[str, float] = {}
    for name, amount in amounts:
        name = name.partition("_group_")[0]
        if amount and name != "bundle" and not name.startswith("node:"):
            plain[name] = max(amount, plain.get(name, 0))
    return plain
