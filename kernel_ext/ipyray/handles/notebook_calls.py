"""Calls to actors from the notebook, through the gateway."""

from typing import Any

from ipyray import session
from ipyray.cells.request import Code, RunOptions
from ipyray.cells.running import Dispatch, Spread
from ipyray.handles.actor import METHOD, Address, Arguments
from ipyray.handles.job import Job
from ipyray_runtime.protocol import CALL_ARGUMENTS
from ipyray_runtime.protocol import gateway_pb2 as pb

_ANYWHERE = RunOptions(cpus=0)


def call(address: Address, call: pb.Call, arguments: Arguments) -> Any:
    outcome = _dispatch(address, call, arguments, background=False).wait()
    value = outcome.unwrap()
    return METHOD if outcome.endings[0].is_method else value


def start(address: Address, call: pb.Call, arguments: Arguments) -> Job[Any]:
    return _dispatch(address, call, arguments, background=True).start()


def _dispatch(
    address: Address, call: pb.Call, arguments: Arguments, *, background: bool
) -> Dispatch:
    connection = session.current().connection_to(address.cluster, f"`{address.name}`")
    code = Code(call=call, hidden={CALL_ARGUMENTS: arguments})
    spread = Spread(on=address.target, group=address.group)
    return Dispatch(connection, code, _ANYWHERE, spread, background=background)
