"""Whether an actor's successor can start while the actor still lives."""

import asyncio
import re

from ipyray_runtime.engine.resources import Demand, add_up, check_fits, shortfall
from ipyray_runtime.errors import Unschedulable
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.actor import GatewayActor
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.gateway.work.waiting import Waiting
from ipyray_runtime.protocol import gateway_pb2 as pb

# Ray's count of free resources lags behind the end of the work that held them.
_SURVEYS, _SURVEY_SECONDS = 8, 0.2
# How systems and libraries report that another process holds a thing. Few give a code, and a
# server in a thread or a subprocess only prints it.
_HELD = {
    "a port": r"address already in use|EADDRINUSE|port \S+ is (already )?in use",
    "a lock": r"resource temporarily unavailable|database is locked|is locked by another"
    r"|(could not|cannot|unable to|failed to) (set|acquire|obtain) (the |a )?(file )?lock"
    r"|lock .* could not be acquired",
    "a device": r"device or resource busy|devices? .*busy",
    "a name in Ray": r"name .* is already taken",
    "memory": r"out of memory",
}


async def both_fit(
    old: GatewayActor, new: GatewayActor, node: str, nodes: Nodes, waiting: Waiting
) -> bool:
    if not old.demand.keys() & new.demand.keys():
        return True
    demands = [new.demand] * len(new.replicas)
    for _ in range(_SURVEYS):
        try:
            check_fits(demands, [_left(on, nodes, waiting) for on in _candidates(node, nodes)])
        except Unschedulable:
            return False
        await nodes.survey()  # for what plain Ray code holds
        if not shortfall(add_up(demands), nodes.free):
            return True
        await asyncio.sleep(_SURVEY_SECONDS)
    return False


def what_is_held(endings: list[tuple[Run, pb.Ending]]) -> str:
    """What a cell lacked that another process may hold; empty if it lacked no such thing."""
    said = []
    for _, ending in endings:
        # Not the traceback's quotes of the user's code, which are indented.
        errors = [line for line in ending.raised.traceback.splitlines() if line[:1] != " "]
        said += [*errors, ending.raised.message, ending.fault.message.partition("\n")[0]]
    printed = "\n".join(run.last_output for run, _ in endings)
    if re.search(_HELD["a port"], printed, re.IGNORECASE):
        return "a port"
    text = "\n".join(said)
    return next((what for what, words in _HELD.items() if re.search(words, text, re.I)), "")


def _candidates(pinned: str, nodes: Nodes) -> list[str]:
    return [node.id for node in nodes.alive if pinned in ("", node.id)]


def _left(node: str, nodes: Nodes, waiting: Waiting) -> Demand:
    held = add_up([demand for _, on, demand in waiting.held() if on == node])
    return {name: has - held.get(name, 0) for name, has in nodes.by_id[node].resources.items()}
