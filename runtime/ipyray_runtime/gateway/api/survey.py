"""Asks the nodes what a notebook must know of them: their libraries, and if they share its disk."""

import asyncio
from dataclasses import dataclass

from ipyray_runtime.engine.interface import Engine, EngineError, RayNode
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import SURVEY_SECONDS, actions

# Each costs a worker's start, and the machines of a large cluster are of a few kinds.
MACHINES_ASKED = 16


@dataclass
class SurveyActions:
    engine: Engine
    nodes: Nodes
    pools: Pools

    def install(self, handlers: ActionHandlers) -> None:
        handlers.add(actions.survey_nodes, self.survey)
        handlers.add(actions.cluster_host, self.host)

    async def host(self) -> str:
        return self.engine.own_ip

    async def survey(self, kernel: str, marker: str) -> actions.NodeAnswers:
        async def ask(node: RayNode) -> tuple[bool | None, dict[str, str]]:
            placement = self.pools.on_node(kernel, node.id)
            await self.pools.warmed(placement)
            with suppress(EngineError, ClusterLost):
                return await self.engine.describe_node(placement, marker, SURVEY_SECONDS)
            return None, {}

        asked = sample(self.nodes.alive)
        answers = await asyncio.gather(*map(ask, asked))
        by_sight: dict[bool | None, list[str]] = {True: [], False: [], None: []}
        libraries: dict[str, dict[str, list[str]]] = {}
        for node, (sees_marker, versions) in zip(asked, answers, strict=True):
            by_sight[sees_marker].append(node.name)
            for library, version in versions.items():
                libraries.setdefault(library, {}).setdefault(version, []).append(node.name)
        return {
            "seeing": by_sight[True],
            "blind": by_sight[False],
            "silent": by_sight[None],
            "may_grow": bool(self.nodes.addable or self.nodes.open_ended),
            "libraries": libraries,
        }


def sample(nodes: list[RayNode]) -> list[RayNode]:
    """One node of each machine, beginning with one machine of each shape."""
    machines = {(node.hostname, node.address): node for node in nodes}.values()
    shapes = {
        tuple(node.resources.get(name) for name in ("CPU", "GPU")): node.id for node in machines
    }
    return sorted(machines, key=lambda node: node.id not in shapes.values())[:MACHINES_ASKED]
