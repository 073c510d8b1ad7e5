"""Asks the nodes what a notebook must know of them: their libraries, and if they share its disk."""

import asyncio
from dataclasses import dataclass

from ipyray_runtime.engine.interface import Engine, EngineError, RayNode
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.log import ignored
from ipyray_runtime.protocol import SURVEY_SECONDS, actions

# Each costs a worker's start, and the machines of a large cluster are of a few kinds.
MACHINES_ASKED = 16


@dataclass
class NodeQuestions:
    engine: Engine
    nodes: Nodes
    pools: Pools

    def install(self, handlers: ActionHandlers) -> None:
        handlers.add(actions.survey_nodes, self.survey)
        handlers.add(actions.cluster_host, self.host)

    async def host(self) -> str:
        return self.engine.own_ip

    async def survey(self, kernel: str, marker: str) -> actions.NodeAnswers:
        async def ask(node: RayNode) -> tuple[bool, dict[str, str]] | None:
            placement = self.pools.on_node(kernel, node.id)
            try:
                await self.pools.warmed(placement)
                return await self.engine.describe_node(placement, marker, SURVEY_SECONDS)
            except (EngineError, ClusterLost):
                ignored()
                return None

        nodes = self.nodes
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


def sample(nodes: list[RayNode]) -> list[RayNode]:
    """One node of each machine, beginning with one machine of each shape."""
    machines = {(node.hostname, node.address): node for node in nodes}.values()
    shapes = {
        tuple(node.resources.get(name) for name in ("CPU", "GPU")): node.id for node in machines
    }
    return sorted(machines, key=lambda node: node.id not in shapes.values())[:MACHINES_ASKED]
