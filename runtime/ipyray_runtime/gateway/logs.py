"""Logs that a gateway can show: its own, a node's, or an actor's."""

import asyncio

from ipyray_runtime.cluster import logs
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.core import Gateway


async def tail(gateway: Gateway, name: str, lines: int) -> str:
    if (from_disk := await asyncio.to_thread(logs.tail, gateway.cluster, name, lines)) is not None:
        return from_disk
    nodes = [node.name for node in gateway.nodes.by_id.values()]
    if name in nodes:
        return str(await gateway.actions["node.logs"](node=name, lines=lines))
    for actor in gateway.actors.by_name.values():
        if name == actor.name:
            return "".join(list(actor.lines)[-lines:])
    known = ", ".join(["gateway", *nodes])
    raise IpyrayError(f"there are no logs of `{name}`; name an actor or one of: {known}")
