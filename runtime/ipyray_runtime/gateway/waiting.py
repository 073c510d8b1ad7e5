"""Why a run has not started."""

import time
from typing import TYPE_CHECKING, NamedTuple

from ipyray_runtime.engine.resources import Demand, add_up, check_fits, describe, shortfall
from ipyray_runtime.errors import Unschedulable

if TYPE_CHECKING:
    from ipyray_runtime.gateway.core import Gateway
    from ipyray_runtime.gateway.run import Run

_HOLDERS_NAMED = 4
_WORKER_START_SECONDS = 5


class Reason(NamedTuple):
    text: str
    blocked: bool  # by other work, and not merely starting


def check_schedulable(gateway: "Gateway", demands: list[Demand], node: str = "") -> bool:
    """Raise if no node can ever take `demands`; say whether a present one can."""
    nodes = gateway.nodes
    if node and nodes.is_dead(node):
        raise Unschedulable(f"it must run on node {nodes.name_of(node)}, which is dead")
    if node:
        check_fits(demands, [nodes.by_id[node].resources], nodes.name_of(node))
        return True
    present = [alive.resources for alive in nodes.alive]
    try:
        check_fits(demands, present)
    except Unschedulable:
        if not nodes.open_ended:
            check_fits(demands, present + nodes.addable * len(demands))
        return False
    return True


def reason_for(gateway: "Gateway", run: "Run") -> Reason:
    replica = run.replica
    if replica and replica.started:
        others = dict.fromkeys(other.job.title for other in replica.running if other is not run)
        if replica.state != "alive" and not others:
            return Reason(f"waiting for {replica.title} to start", False)
        busy_with = ", ".join(others) or "a call from a worker"
        return Reason(f"queued: {replica.title} is busy with {busy_with}", True)
    demands = [replica.actor.demand] if replica else run.demands
    needed = add_up(demands)
    if not check_schedulable(gateway, demands, run.node):
        return Reason(f"waiting for the autoscaler to add a node with {describe(needed)}", True)
    short = shortfall(needed, gateway.nodes.free)
    holders = _holders(gateway, run, short or list(needed))
    if not short and not (holders and _is_crowded(gateway, run, demands[0])):
        installing = " and installing its packages" if run.job.spec.pip else ""
        return Reason(f"starting a worker{installing}", False)
    held = [f"{name} holds {describe(demand)}" for name, demand in holders.items()]
    if len(held) > _HOLDERS_NAMED:
        held[_HOLDERS_NAMED:] = [f"{len(held) - _HOLDERS_NAMED} others hold more"]
    # Ray counts a worker that is starting as holding its resources already.
    if not held and time.time() - run.heard_at < _WORKER_START_SECONDS:
        return Reason("starting a worker", False)
    behind = "; ".join(held) or "plain Ray tasks or actors hold them (see `%cluster actors`)"
    return Reason(f"queued for {describe(needed)}: {behind}", True)


def _held(gateway: "Gateway", waiter: "Run") -> list[tuple[str, str, Demand]]:
    """Who holds what, on which node."""
    actors = [
        (f"the actor `{replica.actor.name}`", replica.started.node, replica.actor.demand)
        for replica in gateway.actors.replicas()
        if replica.started and replica.state != "dead" and replica is not waiter.replica
    ]
    runs = [
        (run.job.title, run.started.node, add_up(run.demands))
        for run in gateway.links.runs.values()
        if run.started and not run.replica
    ]
    return actors + runs


def _holders(gateway: "Gateway", waiter: "Run", resources: list[str]) -> dict[str, Demand]:
    holders: dict[str, Demand] = {}
    for name, node, demand in _held(gateway, waiter):
        contested = {key: amount for key, amount in demand.items() if key in resources}
        if contested and waiter.node in ("", node):
            holders[name] = add_up([holders.get(name, {}), contested])
    return holders


def _is_crowded(gateway: "Gateway", waiter: "Run", demand: Demand) -> bool:
    """Whether no one node has room, although the cluster as a whole has."""
    held = _held(gateway, waiter)
    return all(
        shortfall(add_up([demand, *(d for _, on, d in held if on == node.id)]), node.resources)
        for node in gateway.nodes.alive
        if waiter.node in ("", node.id)
    )
