"""Logs that a gateway can show: its own, a node's, or an actor's."""

import asyncio

from ipyray_runtime.cluster import logs
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.core import Gateway


async def tail(gateway: Gateway, name: str, lines: int, notebook: str) -> str:
    """Where notebooks have actors of one name, `notebook` chooses among them."""
    if (from_disk := await asyncio.to_thread(logs.tail, gateway.cluster, name, lines)) is not None:
        return from_disk
    nodes = [node.name for node in gateway.nodes.by_id.values()]
    if name in nodes:
        return str(await gateway.actions["node.logs"](node=name, lines=lines))
    if named := [actor for actor in gateway.actors.by_name.values() if actor.name == name]:
        own = [actor for actor in named if actor.notebook == notebook] or named
        if len(own) > 1:
            raise IpyrayError(f"{len(own)} notebooks have an actor `{name}`; ask in one of them")
        return "".join(list(own[0].lines)[-lines:])
    known = ", ".join(["gateway", *nodes])
    raise IpyrayError(f"there are no logs of `{name}`; name an actor or one of: {known}")
