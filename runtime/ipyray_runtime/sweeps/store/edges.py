"""Which ranges seem too narrow, because the best configs lie at one of their ends."""

import math
from typing import Literal

from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.store.run_state import RunState

Edge = Literal["low", "high"]
_FEWEST_CONFIGS = 8
# Shares of a range. Chance alone gives this for under 1 in 100 of the ranges that do not matter.
_BEST_WITHIN = 0.1
_LEADERS, _LEADERS_WITHIN = 3, 0.2


def of_run(run_state: RunState) -> dict[str, Edge]:
    """By dimension. With several objectives there is no best config, and so no edge."""
    ranking = run_state.ranking(_FEWEST_CONFIGS)
    if len(ranking) < _FEWEST_CONFIGS or run_state.manifest.others:
        return {}
    if run_state.mean(ranking[0]) == run_state.mean(ranking[-1]):
        return {}  # The order among equals says nothing.
    leaders = [run_state.trials_of(config)[0].config for config in ranking[:_LEADERS]]
    found: dict[str, Edge] = {}
    for name, dimension in run_state.dimensions.items():
        places = [_place(dimension.domain, config.get(name)) for config in leaders]
        ends: dict[Edge, list[float]] = {"low": places, "high": [1 - place for place in places]}
        for edge, distances in ends.items():
            if distances[0] <= _BEST_WITHIN and all(d <= _LEADERS_WITHIN for d in distances):
                found[name] = edge
    return found


def _place(domain: Domain, value: object) -> float:
    """From 0 to 1 on the range's own scale; NaN where that means nothing."""
    if domain.kind not in ("float", "int") or not isinstance(value, int | float):
        return math.nan
    span = domain.span()
    low, high = domain.decode(span.low), domain.decode(span.high)
    if domain.count <= 2 or (domain.log and value <= 0):
        return math.nan
    scale = math.log if domain.log else float
    return (scale(value) - scale(low)) / (scale(high) - scale(low))
