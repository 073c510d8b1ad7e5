"""Who holds the fake nodes' resources, and who queues for them."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass, field

# From having the resources to having a process.
START_SECONDS = 0.1


@dataclass(eq=False)
class Claim:
    scheduler: "Scheduler"
    demands: list
    pinned: str
    on_start: Callable  # with the first demand's node
    on_failure: Callable  # with the kind of failure
    nodes: list = field(default_factory=list)  # one for each demand, once it is granted
    gpus: list = field(default_factory=list)  # of the first demand

    def release(self):
        if self in self.scheduler.claims:
            self.scheduler.claims.remove(self)
            self.on_start = self.on_failure = None
            self.scheduler.grant()


class Scheduler:
    def __init__(self, engine):
        self._engine = engine
        self.claims = []

    def claim(self, demands, pinned, on_start, on_failure):
        self.claims.append(Claim(self, demands, pinned, on_start, on_failure))
        self._engine.loop.call_soon(self.grant)
        return self.claims[-1]

    def free(self):
        """By node."""
        nodes = self._engine.nodes.values()
        free = {node.id: collections.Counter(node.resources) for node in nodes if node.alive}
        for claim in self.claims:
            for node, demand in zip(claim.nodes, claim.demands, strict=False):
                if node in free:
                    free[node].subtract(demand)
        return free

    def grant(self):
        loop = self._engine.loop
        for claim in self.claims:
            if claim.nodes or self._engine.frozen:
                continue
            if claim.pinned and not self._engine.nodes[claim.pinned].alive:
                loop.call_soon(self._refuse, claim)
            elif nodes := self._room_for(claim):
                claim.gpus, claim.nodes = self._gpus_for(claim.demands[0], nodes[0]), nodes
                loop.call_later(START_SECONDS, self._start, claim)

    def _gpus_for(self, demand, node):
        """The first that have room."""
        left = dict.fromkeys(map(str, range(self._engine.nodes[node].resources.get("GPU", 0))), 1)
        for other in self.claims:
            for gpu in other.gpus if other.nodes[:1] == [node] else ():
                left[gpu] -= min(1, other.demands[0]["GPU"])
        wanted = demand.get("GPU", 0)
        return [gpu for gpu in left if left[gpu] >= min(1, wanted)][: math.ceil(wanted)]

    def _room_for(self, claim):
        free, nodes = self.free(), []
        for demand in claim.demands:
            fitting = [
                node
                for node, left in free.items()
                if claim.pinned in ("", node) and all(left[k] >= v for k, v in demand.items())
            ]
            if not fitting:
                return []
            free[fitting[0]].subtract(demand)
            nodes.append(fitting[0])
        return nodes

    def _refuse(self, claim):
        if claim in self.claims:
            claim.on_failure("unschedulable")

    def _start(self, claim):
        if claim not in self.claims:
            return
        if all(self._engine.nodes[node].alive for node in claim.nodes):
            claim.on_start(claim.nodes[0])
        else:
            claim.nodes = []
            self.grant()
