"""Logs that a gateway can show: its own, a node's, or an actor's."""

import asyncio

from ipyray_runtime.cluster.logs import tail_of_cluster, tail_of_node
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.core import Gateway


async def tail(gateway: Gateway, name: str, lines: int) -> str:
    cluster = gateway.cluster
    if name in ("", cluster.name, "gateway"):
        return await asyncio.to_thread(tail_of_cluster, cluster, lines)
    for node in cluster.nodes:
        if name == node.name or node.id.startswith(name):
            return await asyncio.to_thread(tail_of_node, node, lines)
    if node_logs := gateway.actions.get("node.logs"):
        if any(name == node.name for node in gateway.nodes.by_id.values()):
            return str(await node_logs(node=name, lines=lines))
    for actor in gateway.actors.by_name.values():
        if name == actor.name:
            return "".join(list(actor.lines)[-lines:])
    known = ", ".join(["gateway", *(node.name for node in gateway.nodes.by_id.values())])
    raise IpyrayError(f"there are no logs of `{name}`; name an actor or one of: {known}")
