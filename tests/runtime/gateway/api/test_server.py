import asyncio
from types import SimpleNamespace as Has
from unittest.mock import AsyncMock, Mock

from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.api.server import _handler
from ipyray_runtime.protocol import gateway_pb2 as pb


def test_what_a_stream_yields_once_ray_is_lost_gives_way_to_that_loss():
    check_health, context = Mock(), AsyncMock()

    async def watch(_cursor):
        yield b"output"
        check_health.side_effect = ClusterLost("Ray has not answered")
        yield b"cancelled, as its kernel was turned away"

    method = pb.DESCRIPTOR.services_by_name["Gateway"].methods_by_name["Watch"]
    handler = _handler(check_health, method, Has(watch=watch))
    asyncio.run(handler.unary_stream(b"", context))
    context.write.assert_awaited_once_with(b"output")
    assert context.abort.await_args.args[1].startswith("ClusterLost: ")
