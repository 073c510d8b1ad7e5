"""The cluster's nodes, and whether Ray still answers."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from ipyray_runtime.engine.interface import Engine, EngineError, RayNode
from ipyray_runtime.engine.resources import Demand, add_up, check_fits
from ipyray_runtime.errors import ClusterLost, IpyrayError, Unschedulable
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.log import logger
from ipyray_runtime.protocol import SILENCE_SECONDS

SURVEY_SECONDS = 1.0


class Nodes:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.own = engine.own_node
        self._answered = now()
        self.by_id: dict[str, RayNode] = {}
        self.free: dict[str, float] = {}
        # The shapes of the nodes that an autoscaler may still add.
        self.addable: list[dict[str, float]] = []
        self.open_ended = False  # there is an autoscaler, and its shapes are not known
        self.on_death: list[Callable[[RayNode], None]] = []

    @property
    def alive(self) -> list[RayNode]:
        return [node for node in self.by_id.values() if node.alive]

    @property
    def silent_for(self) -> float:
        return now() - self._answered

    def total(self) -> dict[str, float]:
        return add_up([node.resources for node in self.alive])

    def name_of(self, node_id: str) -> str:
        return self.by_id[node_id].name if node_id in self.by_id else node_id[:8]

    def is_dead(self, node_id: str) -> bool:
        return node_id in self.by_id and not self.by_id[node_id].alive

    def find(self, wanted: str) -> RayNode:
        """A node by its name, its address or the start of its id."""
        nodes = list(self.by_id.values())
        found = [node for node in nodes if wanted == node.name] or [
            node for node in nodes if wanted == node.address or node.id.startswith(wanted.lower())
        ]
        living = [node for node in found if node.alive]
        if len(living) == 1:
            return living[0]
        problem = "fits several nodes" if living else "is dead" if found else "is no node"
        names = ", ".join(node.name for node in self.alive[:20])
        raise IpyrayError(f"`{wanted}` {problem}; the live nodes are {names}")

    def check_schedulable(self, demands: list[Demand], node: str = "") -> bool:
        """Raise if no node can ever take `demands`; say whether a present one can."""
        if node and self.is_dead(node):
            raise Unschedulable(f"it must run on node {self.name_of(node)}, which is dead")
        if node:
            check_fits(demands, [self.by_id[node].resources], self.name_of(node))
            return True
        present = [alive.resources for alive in self.alive]
        try:
            check_fits(demands, present)
        except Unschedulable:
            if not self.open_ended:
                check_fits(demands, present + self.addable * len(demands))
            return False
        return True

    def check_health(self) -> None:
        if self.silent_for > SILENCE_SECONDS:
            raise ClusterLost(f"Ray has not answered for {self.silent_for:.0f} s")
        if self.is_dead(self.own):
            raise ClusterLost(f"its gateway's node, {self.name_of(self.own)}, is dead")

    async def survey(self) -> None:
        nodes, self.free = await self._engine.survey()
        self._answered = now()
        for node in sorted(nodes, key=lambda node: (len(node.name), node.name)):
            known = self.by_id.get(node.id)
            self.by_id[node.id] = replace(node, name=known.name if known else self._name(node))
            if known and known.alive and not node.alive:
                for listener in self.on_death:
                    listener(self.by_id[node.id])

    async def watch(self) -> None:
        logged = None
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            try:
                await self.survey()
            except EngineError as error:  # clients learn of it as `silent_for` grows
                if logged != self._answered:
                    logged = self._answered
                    logger.warning("Ray has stopped listing its nodes: %s", error)

    def _name(self, node: RayNode) -> str:
        # Stock Ray names a node by its address.
        name = node.hostname if node.name == node.address else node.name
        taken = any(other.name == name for other in self.by_id.values())
        return f"{name}-{node.id[:4]}" if taken else name
