"""Why a run has not started."""

from dataclasses import dataclass

from ipyray_runtime.engine.resources import Demand, add_up, describe, shortfall
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.job import Reason
from ipyray_runtime.gateway.work.run import Run

_HOLDERS_NAMED = 4
_WORKER_START_SECONDS = 5


@dataclass
class Waiting:
    nodes: Nodes
    runs: dict[str, Run]
    actors: Actors

    def reason_for(self, run: Run) -> Reason:
        replica = run.replica
        if run.unheard:
            return Reason(run.unheard, True)
        if replica and replica.started:
            others = dict.fromkeys(other.job.title for other in replica.running if other is not run)
            if replica.state != "alive" and not others:
                return Reason(f"waiting for {replica.title} to start", False)
            busy_with = ", ".join(others) or "a call from a worker"
            return Reason(f"queued: {replica.title} is busy with {busy_with}", True)
        demands = [replica.actor.demand] if replica else run.demands
        needed = add_up(demands)
        if not self.nodes.check_schedulable(demands, run.node):
            return Reason(f"waiting for the autoscaler to add a node with {describe(needed)}", True)
        short = shortfall(needed, self.nodes.free)
        holders = self._holders(run, short or list(needed))
        if not short and not (holders and self._is_crowded(run, demands[0])):
            installing = " and installing its packages" if run.job.spec.pip else ""
            return Reason(f"starting a worker{installing}", False)
        held = [f"{name} holds {describe(demand)}" for name, demand in holders.items()]
        if len(held) > _HOLDERS_NAMED:
            held[_HOLDERS_NAMED:] = [f"{len(held) - _HOLDERS_NAMED} others hold more"]
        # Ray counts a worker that is starting as holding its resources already.
        if not held and now() - run.heard_at < _WORKER_START_SECONDS:
            return Reason("starting a worker", False)
        behind = "; ".join(held) or "plain Ray tasks or actors hold them (see `%cluster actors`)"
        return Reason(f"queued for {describe(needed)}: {behind}", True)

    def held(self, but: Replica | None = None) -> list[tuple[str, str, Demand]]:
        """Who holds what, on which node."""
        actors = [
            (f"the actor `{replica.actor.name}`", replica.started.node, replica.actor.demand)
            for replica in self.actors.replicas()
            if replica.started and replica.state != "dead" and replica is not but
        ]
        runs = [
            (run.job.title, run.started.node, add_up(run.demands))
            for run in self.runs.values()
            if run.started and not run.replica
        ]
        return actors + runs

    def _holders(self, waiter: Run, resources: list[str]) -> dict[str, Demand]:
        holders: dict[str, Demand] = {}
        for name, node, demand in self.held(waiter.replica):
            contested = {key: amount for key, amount in demand.items() if key in resources}
            if contested and waiter.node in ("", node):
                holders[name] = add_up([holders.get(name, {}), contested])
        return holders

    def _is_crowded(self, waiter: Run, demand: Demand) -> bool:
        """Whether no one node has room, although the cluster as a whole has."""
        held = self.held(waiter.replica)
        return all(
            shortfall(add_up([demand, *(d for _, on, d in held if on == node.id)]), node.resources)
            for node in self.nodes.alive
            if waiter.node in ("", node.id)
        )
