"""Resource requests: whether they can ever be met, and how to say them."""

from collections.abc import Sequence
from difflib import get_close_matches

from humanfriendly import format_size

from ipyray_runtime.errors import Unschedulable
from ipyray_runtime.protocol import gateway_pb2 as pb

Demand = dict[str, float]

_SLACK = 1e-6
# Ray gives a node 1 of the resource with this prefix and its GPUs' model.
GPU_TYPE = "accelerator_type:"


def demand_of(resources: pb.Resources) -> Demand:
    asked = {"CPU": resources.cpus, "GPU": resources.gpus, "memory": resources.memory}
    return {name: amount for name, amount in (asked | dict(resources.custom)).items() if amount}


def add_up(demands: Sequence[Demand]) -> Demand:
    names = dict.fromkeys(name for demand in demands for name in demand)
    return {name: sum(demand.get(name, 0) for demand in demands) for name in names}


def shortfall(demand: Demand, supply: Demand) -> list[str]:
    return [name for name, amount in demand.items() if amount > supply.get(name, 0) + _SLACK]


def copies_that_fit(demand: Demand, supplies: Sequence[Demand]) -> int:
    """A request for nothing counts as one for a CPU, which is what its process will use."""
    demand = demand or {"CPU": 1}
    return sum(
        int(min(supply.get(name, 0) / amount for name, amount in demand.items()) + _SLACK)
        for supply in supplies
    )


def amount(name: str, quantity: float) -> str:
    if name == "memory":
        return f"{format_size(quantity)} of memory"
    if name in ("CPU", "GPU"):
        return f"{quantity:g} {name}{'' if quantity == 1 else 's'}"
    if name.startswith(GPU_TYPE):
        return f"the GPU type {name.removeprefix(GPU_TYPE)}"
    return f"{quantity:g} of `{name}`"


def describe(demand: Demand) -> str:
    return " and ".join(amount(name, quantity) for name, quantity in demand.items())


def check_fits(demands: Sequence[Demand], supplies: Sequence[Demand], where: str = "") -> None:
    """Raise unless all of `demands` fit on the nodes at once. `where` names a pinned node."""
    for demand in demands:
        if all(shortfall(demand, supply) for supply in supplies):
            raise Unschedulable(_too_large(demand, supplies, where))
    left = [dict(supply) for supply in supplies]
    for demand in sorted(demands, key=lambda demand: sorted(demand.items()), reverse=True):
        room = next((supply for supply in left if not shortfall(demand, supply)), None)
        if room is None:
            raise Unschedulable(_too_many(demands, supplies))
        for name, quantity in demand.items():
            room[name] -= quantity


def _too_large(demand: Demand, supplies: Sequence[Demand], where: str) -> str:
    for name, quantity in demand.items():
        most = max((supply.get(name, 0) for supply in supplies), default=0)
        if quantity > most + _SLACK:
            has = format_size(most) if name == "memory" else f"{most:g}"
            known = {resource for supply in supplies for resource in supply}
            if name.startswith(GPU_TYPE):
                return f"it needs {amount(name, quantity)}, and {_gpu_types(known, where)}"
            near = [] if name in (*known, "GPU") else get_close_matches(name, known, n=1)
            hint = f"; did you mean `{near[0]}`?" if near else ""
            holder = f"node {where}" if where else "the largest node"
            return f"it needs {amount(name, quantity)}, and {holder} has {has}{hint}"
    return f"it needs {describe(demand)} on one node, and no node has them all"


def _gpu_types(resources: set[str], where: str) -> str:
    types = sorted(name.removeprefix(GPU_TYPE) for name in resources if name.startswith(GPU_TYPE))
    holder = f"node {where}" if where else "the cluster"
    return f"{holder} has {', '.join(types) or 'none whose type Ray knows'}"


def _too_many(demands: Sequence[Demand], supplies: Sequence[Demand]) -> str:
    needed, total = add_up(demands), add_up(supplies)
    if missing := shortfall(needed, total):
        name = missing[0]
        return (
            f"it needs {amount(name, needed[name])} at once, for {len(demands)} processes, and "
            f"the cluster has {amount(name, total.get(name, 0))}"
        )
    return f"its {len(demands)} processes need {describe(needed)}, and do not pack onto the nodes"
