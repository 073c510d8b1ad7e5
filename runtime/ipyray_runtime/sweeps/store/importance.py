"""Each dimension's share of the variance of a run's scores."""

import functools
import math
import random
import weakref
from typing import TYPE_CHECKING, NamedTuple

from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.store import seeds
from ipyray_runtime.sweeps.store.run_state import DimensionRecord, RunState

if TYPE_CHECKING:
    from ipyray_runtime.sweeps.store.variance import Column

_FEWEST_CONFIGS = 8
_MOST_CONFIGS = 1000
_MOST_VALUES = 10_000  # configs times dimensions, to which the time is about proportional
_MOST_REFERENCES = 100
_QUANTILES = 1000
_REACH = 0.25  # how far past the values that have scores a trend is trusted
_known: weakref.WeakKeyDictionary[RunState, tuple[float, dict[str, float]]]
_known = weakref.WeakKeyDictionary()


class ScoredConfigs(NamedTuple):
    """What an estimate needs of a run, copied so that another thread can read it."""

    dimensions: dict[str, DimensionRecord]
    configs: list[dict[str, entries.Entry]]
    scores: list[float]


def of_run(run_state: RunState, live: bool) -> dict[str, float]:
    """A loop's latest estimate; otherwise a new one, as older versions stored another measure."""
    if live:
        return run_state.status.importance
    if run_state not in _known or _known[run_state][0] != run_state.updated:
        _known[run_state] = run_state.updated, estimate(scored_configs(run_state))
    return _known[run_state][1]


def scored_configs(run_state: RunState, among: set[int] | None = None) -> ScoredConfigs:
    """The done and the pruned. Without the pruned, what made them bad would seem not to matter.

    A pruned config counts as its last score plus what the done ones gained after that step.
    """
    done, size = sorted(run_state.ranking()), run_state.size
    cut = {trial.number // size for trial in run_state.trials if trial.state == "pruned"}
    pruned = [c for c in cut if {t.state for t in run_state.trials_of(c)} <= {"pruned", "done"}]
    references = [t for c in _some(done, _MOST_REFERENCES) for t in run_state.trials_of(c)]

    @functools.cache
    def gain_after(step: int) -> float:
        gains = (t.values[t.scored_at] - t.values[min(step, len(t.values)) - 1] for t in references)
        return _mean([gain for gain in gains if math.isfinite(gain)])

    scored = ScoredConfigs(dict(run_state.dimensions), [], [])
    most = min(_MOST_CONFIGS, _MOST_VALUES // max(1, len(run_state.dimensions)))
    for config in _some(sorted(c for c in done + pruned if among is None or c in among), most):
        trials = run_state.trials_of(config)
        curves = [trial.values for trial in trials]
        if config in cut:
            score = _mean(seeds.at_common_step(curves)) + gain_after(seeds.common_step(curves))
        else:
            score = run_state.mean(config)
        if math.isfinite(score):
            scored.configs.append(dict(max(trials, key=lambda trial: trial.reports).config))
            scored.scores.append(score)
    return scored


def estimate(scored: ScoredConfigs) -> dict[str, float]:
    """The greatest first. Empty while there are too few scores, or they are all the same."""
    dimensions, configs, scores = scored
    names = dict.fromkeys([*dimensions, *(name for config in configs for name in config)])
    # A `sample_from` that returned ranges is no more than what was drawn from them.
    drawn = [n for n in names if n in dimensions or not any(o.startswith(f"{n}/") for o in names)]
    if len(scores) < _FEWEST_CONFIGS or math.isclose(min(scores), max(scores), rel_tol=1e-12):
        return {}
    used = [name for name in drawn if any(name in config for config in configs)]
    if not used:
        return {}
    from ipyray_runtime.sweeps.store import variance  # NumPy is slow to load.

    columns = [_column(name, dimensions.get(name), configs) for name in used]
    found = dict.fromkeys(drawn, 0.0) | dict(
        zip(used, variance.shares(columns, scores), strict=True)
    )
    ranked = sorted(found, key=lambda name: -round(found[name], 6))
    return {name: round(found[name], 6) for name in ranked}


def _column(
    name: str, dimension: DimensionRecord | None, configs: list[dict[str, entries.Entry]]
) -> "Column":
    from ipyray_runtime.sweeps.store.variance import Column

    values = [config[name] for config in configs if name in config]
    domain = dimension.domain if dimension else None
    independent = dimension and dimension.certain and len(values) == len(configs)
    ordered = all(type(value) in (int, float) and abs(value) < 1e300 for value in values)
    spread: list[float] = []
    if ordered and not (domain and domain.listed):
        scale = math.log if domain and domain.log and min(values) > 0 else float
        start = scale(min(values))
        width = scale(max(values)) - start or 1.0
        if domain and independent:
            wanted = [v for v in _quantiles(domain) if v > 0 or scale is float]
            spread = [(scale(value) - start) / width for value in wanted]
            spread = [place for place in spread if -_REACH <= place <= 1 + _REACH]
        places = [(scale(value) - start) / width for value in values]
    else:
        keys = values if ordered else [_category(value) for value in values]
        levels = sorted(set(keys))
        place_of = {key: rank / len(levels) for rank, key in enumerate(levels)}
        if domain and independent and len(levels) <= len(domain.choices):
            spread = list(place_of.values())
        places = [place_of[key] for key in keys]
    present = iter(places)
    return Column([next(present) if name in c else math.nan for c in configs], ordered, spread)


def _category(entry: entries.Entry) -> str:
    """The choice that was made, whatever was then drawn inside it."""
    if entries.is_opaque(entry):
        return repr((entry["label"], max(entry.get("index", -1), -1)))
    return repr(entries.shown(entry))


def _quantiles(domain: Domain) -> list[float]:
    """Of a random search, so that the figures do not depend on where a sampler chose to look."""
    span = domain.span(exact=True)
    low, high = span.low, span.high + (span.step or 1) * span.whole
    shares = [(i + 0.5) / _QUANTILES for i in range(_QUANTILES)]
    if span.log:
        return [domain.decode(low ** (1 - share) * high**share) for share in shares]
    return [domain.decode(low * (1 - share) + high * share) for share in shares]


def _some(configs: list[int], most: int) -> list[int]:
    """At random, since every nth could follow a grid's period; but the same each time."""
    return configs if len(configs) <= most else random.Random(0).sample(configs, most)


def _mean(values: list[float]) -> float:
    return sum(value / len(values) for value in values) if values else math.nan
