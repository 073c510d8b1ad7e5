"""The gRPC server: every method checks the token and Ray's health, and maps errors alike."""

import hmac
import re
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.core import Gateway
from ipyray_runtime.gateway.faults import fault_for
from ipyray_runtime.protocol import MAX_MESSAGE_BYTES, TOKEN_HEADER

Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = (
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),
    # Notices a client whose machine has vanished.
    ("grpc.keepalive_time_ms", 4000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
)
# Details travel in a header, whose size gRPC limits.
_DETAILS_BYTES = 2500


async def serve(gateway: Gateway) -> grpc.aio.Server:
    server = grpc.aio.server(options=_OPTIONS)
    for descriptor, service in gateway.services:
        handlers = {
            method.name: _handler(gateway, method, service) for method in descriptor.methods
        }
        generic = grpc.method_handlers_generic_handler(descriptor.full_name, handlers)
        server.add_generic_rpc_handlers([generic])
    if listener := gateway.cluster.listener:
        if listener.certificate_file:
            pair = (
                Path(listener.key_file).read_bytes(),
                Path(listener.certificate_file).read_bytes(),
            )
            server.add_secure_port(listener.address, grpc.ssl_server_credentials([pair]))
        else:
            server.add_insecure_port(listener.address)
    server.add_insecure_port(gateway.cluster.address)
    await server.start()
    return server


def _handler(gateway: Gateway, method: MethodDescriptor, service: object) -> Any:
    serve_one: Callable[[Message], Any] = getattr(service, _snake_case(method.name))
    request_type = GetMessageClass(method.input_type)
    token = gateway.cluster.token.encode()

    async def admit(data: bytes, context: Context) -> Message:
        given = next(
            (v for key, v in context.invocation_metadata() or () if key == TOKEN_HEADER), ""
        )
        if not hmac.compare_digest(str(given).encode(), token):
            problem = "the token is wrong" if given else "no token was given"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, problem)
        try:
            request = request_type.FromString(data)
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is malformed")
        if _names_a_window(request, context):
            await _abort(context, IpyrayError("shared memory is only for clients on this machine"))
        return request

    async def unary(data: bytes, context: Context) -> Message:
        request = await admit(data, context)
        try:
            gateway.nodes.check_health()
            reply: Message = await serve_one(request)
        except Exception as error:
            await _abort(context, error)
        return reply

    async def streaming(data: bytes, context: Context) -> None:
        replies: AsyncIterator[Message | bytes] = serve_one(await admit(data, context))
        try:
            gateway.nodes.check_health()
            async for reply in replies:
                await context.write(reply)
                gateway.nodes.check_health()
        except (grpc.aio.InternalError, grpc.aio.UsageError, BrokenPipeError):
            pass  # the client has gone
        except Exception as error:
            await _abort(context, error)
        finally:
            await replies.aclose()  # type: ignore[attr-defined]

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(streaming, response_serializer=_serialize)
    return grpc.unary_unary_rpc_method_handler(unary, response_serializer=_serialize)


def _names_a_window(request: Message, context: Context) -> bool:
    windowed = "window" in request.DESCRIPTOR.fields_by_name and request.HasField("window")
    return windowed and not context.peer().startswith("unix:")


async def _abort(context: Context, error: Exception) -> NoReturn:
    fault = fault_for(error)
    details = f"{fault.error}: {fault.message}".encode()[:_DETAILS_BYTES].decode(errors="ignore")
    await context.abort(grpc.StatusCode.ABORTED, details)


def _serialize(reply: Message | bytes) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()
