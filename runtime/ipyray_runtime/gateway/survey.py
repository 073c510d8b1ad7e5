"""Asks the nodes what a notebook must know of them: their libraries, and if they share its disk."""

import asyncio
from typing import Any

from ipyray_runtime.engine.driver import RayNode
from ipyray_runtime.engine.failures import EngineError
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.core import Gateway
from ipyray_runtime.protocol import SURVEY_SECONDS

# Each costs a worker's start, and the machines of a large cluster are of a few kinds.
MACHINES_ASKED = 16


async def install(gateway: Gateway) -> None:
    async def survey(kernel: str, marker: str) -> dict[str, Any]:
        return await _survey(gateway, kernel, marker)

    async def host() -> str:
        return gateway.engine.own_ip

    gateway.actions |= {"cluster.survey": survey, "cluster.host": host}
    if gateway.cluster.kind != "local":
        from ipyray_runtime.engine.private_autoscaler import find_growth

        growth = await gateway.engine.call(find_growth, gateway.engine.address)
        gateway.nodes.addable, gateway.nodes.open_ended = growth


def sample(nodes: list[RayNode]) -> list[RayNode]:
    """One node of each machine, beginning with one machine of each shape."""
    machines = {(node.hostname, node.address): node for node in nodes}.values()
    shapes = {
        tuple(node.resources.get(name) for name in ("CPU", "GPU")): node.id for node in machines
    }
    return sorted(machines, key=lambda node: node.id not in shapes.values())[:MACHINES_ASKED]


async def _survey(gateway: Gateway, kernel: str, marker: str) -> dict[str, Any]:
    async def ask(node: RayNode) -> tuple[bool, dict[str, str]] | None:
        placement = gateway.pools.on_node(kernel, node.id)
        try:
            await gateway.pools.warmed(placement)
            return await gateway.launcher.describe_node(placement, marker, SURVEY_SECONDS)
        except (EngineError, ClusterLost):
            return None

    nodes = gateway.nodes
    asked = sample(nodes.alive)
    answers = dict(
        zip([n.name for n in asked], await asyncio.gather(*map(ask, asked)), strict=True)
    )
    libraries: dict[str, dict[str, list[str]]] = {}
    for name, answer in answers.items():
        for library, version in answer[1].items() if answer else ():
            libraries.setdefault(library, {}).setdefault(version, []).append(name)
    return {
        "seeing": [name for name, answer in answers.items() if answer and answer[0]],
        "blind": [name for name, answer in answers.items() if answer and not answer[0]],
        "silent": [name for name, answer in answers.items() if not answer],
        "may_grow": bool(nodes.addable or nodes.open_ended),
        "libraries": libraries,
    }
