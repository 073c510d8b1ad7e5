"""The gRPC server: every method checks the token and Ray's health, and maps errors alike."""

import functools
import hmac
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.api.segments import Segments, UnknownMessage
from ipyray_runtime.gateway.faults import fault_for
from ipyray_runtime.log import ignored
from ipyray_runtime.protocol import CLUSTER_HEADER, CODE_TRAILER, MAX_MESSAGE_BYTES, TOKEN_HEADER
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.segments import SEGMENTS_HEADER, WHOLE_BYTES
from ipyray_runtime.registry import ClusterRecord

Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = (
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),
)
# A Unix socket closes when its process ends, and a client that only misses a ping is paused.
_NEVER = 2**31 - 1
_LOCAL_OPTIONS = (("grpc.keepalive_time_ms", _NEVER), ("grpc.http2.ping_timeout_ms", _NEVER))
_NETWORK_OPTIONS = (
    # Notices a client whose machine has vanished.
    ("grpc.keepalive_time_ms", 4000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Lets a client do the same.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
)
# Details travel in a header, whose size gRPC limits.
_DETAILS_BYTES = 2500


class _Authenticator(grpc.GenericRpcHandler):
    """Judges a call by its headers, so that a stranger's message is never read into memory."""

    def __init__(self, cluster: ClusterRecord, handlers: dict[tuple[str, bool], Any]) -> None:
        self._token = cluster.token.encode()
        self._cluster = cluster.id
        self._handlers = handlers

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        headers = dict(handler_call_details.invocation_metadata or ())
        given = str(headers.get(TOKEN_HEADER, ""))
        if not hmac.compare_digest(given.encode(errors="replace"), self._token):
            problem = "the token is wrong" if given else "no token was given"
            return _refusing(grpc.StatusCode.UNAUTHENTICATED, problem)
        if headers.get(CLUSTER_HEADER, "") not in ("", self._cluster):
            return _refusing(grpc.StatusCode.FAILED_PRECONDITION, "this is another cluster")
        return self._handlers.get((handler_call_details.method, SEGMENTS_HEADER in headers))


def _refusing(code: grpc.StatusCode, problem: str) -> Any:
    async def refuse(_unread: object, context: Context) -> None:
        await context.abort(code, problem)

    return grpc.stream_stream_rpc_method_handler(refuse)


class Servers(NamedTuple):
    """One for the Unix socket and one for a TCP port, since gRPC's keepalive is set by server."""

    started: list[grpc.aio.Server]

    async def stop(self, grace: float | None) -> None:
        for server in self.started:
            await server.stop(grace)


async def serve(
    cluster: ClusterRecord,
    services: dict[ServiceDescriptor, object],
    check_health: Callable[[], None],
) -> Servers:
    """A service has an async method, in snake case, for each of its descriptor's."""
    segments = Segments()
    services = services | {pb.DESCRIPTOR.services_by_name["Segments"]: segments}
    handlers = {
        (f"/{descriptor.full_name}/{method.name}", far): _handler(
            check_health, method, service, segments if far and service is not segments else None
        )
        for descriptor, service in services.items()
        for method in descriptor.methods
        for far in (False, True)
    }
    servers = Servers([])

    async def start(
        address: str, options: tuple[Any, ...], tls: grpc.ServerCredentials | None = None
    ) -> None:
        guard = _Authenticator(cluster, handlers)
        server = grpc.aio.server(handlers=[guard], options=_OPTIONS + options)
        if tls:
            server.add_secure_port(address, tls)
        else:
            server.add_insecure_port(address)
        await server.start()
        servers.started.append(server)

    if (listener := cluster.listener) and listener.certificate_file:
        pair = Path(listener.key_file).read_bytes(), Path(listener.certificate_file).read_bytes()
        await start(listener.address, _NETWORK_OPTIONS, grpc.ssl_server_credentials([pair]))
    elif listener:
        await start(listener.address, _NETWORK_OPTIONS)
    await start(cluster.address, _LOCAL_OPTIONS)  # last: its file says that the gateway serves
    return servers


def _handler(
    check_health: Callable[[], None],
    method: MethodDescriptor,
    service: object,
    segments: Segments | None = None,
) -> Any:
    serve_one: Callable[[Message], Any] = getattr(service, _snake_case(method.name))
    admit = functools.partial(_admit, GetMessageClass(method.input_type), segments)

    async def unary(data: bytes, context: Context) -> bytes:
        request = await admit(data, context)
        try:
            check_health()
            reply = _serialize(await serve_one(request))
            if segments and len(reply) > WHOLE_BYTES:
                return segments.offer(reply)[0].SerializeToString()
        except Exception as error:
            await _abort(context, error)
        return reply

    async def streaming(data: bytes, context: Context) -> None:
        replies: AsyncIterator[Message | bytes] = serve_one(await admit(data, context))
        write = _paced(context, segments) if segments else context.write
        try:
            check_health()
            async for reply in replies:
                # First, since the reply may be a mere effect of the loss, such as a cancellation.
                check_health()
                await write(reply)
        except (grpc.aio.InternalError, grpc.aio.UsageError, BrokenPipeError):
            ignored()  # the client has gone
        except Exception as error:
            await _abort(context, error)
        finally:
            await replies.aclose()  # type: ignore[attr-defined]

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming, response_serializer=_serialize)
    return grpc.unary_unary_rpc_method_handler(unary)


async def _admit(
    kind: type[Message], segments: Segments | None, data: bytes, context: Context
) -> Message:
    try:
        request = kind.FromString(segments.whole(data) if segments else data)
    except UnknownMessage as error:
        await _abort(context, error)
    except DecodeError:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is malformed")
    if _names_a_window(request, context):
        await _abort(context, IpyrayError("shared memory is only for clients on this machine"))
    return request


def _paced(context: Context, segments: Segments) -> Callable[[Message | bytes], Awaitable[None]]:
    """Writes a stream's replies, never far ahead of what its client has read."""
    ahead = 0

    async def write(reply: Message | bytes) -> None:
        nonlocal ahead
        data = _serialize(reply)
        ahead += len(data)
        if ahead <= WHOLE_BYTES:
            await context.write(data)
            return
        header, fetched = segments.offer(data)
        try:
            await context.write(header.SerializeToString())
            await fetched.wait()
        finally:
            segments.withdraw(header.key)
        ahead = 0

    return write


def _names_a_window(request: Message, context: Context) -> bool:
    windowed = "window" in request.DESCRIPTOR.fields_by_name and request.HasField("window")
    return windowed and not context.peer().startswith("unix:")


async def _abort(context: Context, error: Exception) -> NoReturn:
    if isinstance(error, UnknownMessage):
        await context.abort(grpc.StatusCode.NOT_FOUND, "the message is no longer here")
    fault = fault_for(error)
    details = f"{fault.error}: {fault.message}".encode()[:_DETAILS_BYTES].decode(errors="ignore")
    await context.abort(grpc.StatusCode.ABORTED, details, ((CODE_TRAILER, fault.code),))


def _serialize(reply: Message | bytes) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
