"""The actors that a gateway knows, by notebook and name."""

from collections.abc import Iterator
from difflib import get_close_matches

from ipyray_runtime.engine.interface import RayFailure, RayNode
from ipyray_runtime.errors import ActorDied
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.actor import GatewayActor, Replica


class Actors:
    def __init__(self, nodes: Nodes) -> None:
        self.by_name: dict[tuple[str, str], GatewayActor] = {}
        # Those whose cell is running while the actor of their name still lives.
        self.successors: list[GatewayActor] = []
        nodes.on_death.append(self._fail_replicas_on)

    def of_notebook(self, notebook: str) -> list[GatewayActor]:
        return [actor for actor in self.by_name.values() if actor.notebook == notebook]

    def gpu_shares(self) -> list[tuple[float, list[int]]]:
        return [
            (replica.actor.demand.get("GPU", 0), list(replica.started.gpu_slots))
            for replica in self.replicas()
            if replica.started and replica.state != "dead"
        ]

    def replicas(self) -> Iterator[Replica]:
        actors = (*self.by_name.values(), *self.successors)
        return (replica for actor in actors for replica in actor.replicas)

    def replica(self, key: str) -> Replica | None:
        """By its own id, or by its name or id in Ray."""
        known = (r for r in self.replicas() if key in (r.id, r.ray_name, r.ray and r.ray.id))
        return next(known, None) if key else None

    def get(self, notebook: str, name: str) -> GatewayActor:
        if actor := self.by_name.get((notebook, name)):
            return actor
        near = get_close_matches(name, [actor.name for actor in self.of_notebook(notebook)], n=1)
        hint = f"; did you mean `{near[0]}`?" if near else ""
        raise ActorDied(f"this notebook has no actor named `{name}`{hint}")

    def _fail_replicas_on(self, node: RayNode) -> None:
        for replica in list(self.replicas()):
            if replica.started and replica.started.node == node.id:
                replica.died(RayFailure("node died", node.death_message))
