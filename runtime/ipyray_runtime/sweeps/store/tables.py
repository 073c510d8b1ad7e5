"""What is known of a run, as the rows that views draw."""

import itertools
import json
import math
import time
from collections.abc import Sequence
from typing import Any, cast

from ipyray_runtime.protocol import rows
from ipyray_runtime.sweeps.rllib_results import HEALTHY, RESTARTS
from ipyray_runtime.sweeps.search_space import entries, nested
from ipyray_runtime.sweeps.store import edges, importance, seeds
from ipyray_runtime.sweeps.store.run_state import RunState, SweepState, TrialRecord

_CURVE_POINTS = 100
_COLUMNS = 5
_METRICS = 2000
_TEXT_CHARACTERS = 200
_ERROR_CHARACTERS = 2000
_FIRST_TRIALS = 100


def sweep_state(run_state: RunState, live: bool) -> SweepState:
    """A run that has no loop is not running, whatever its loop last wrote."""
    return "paused" if run_state.status.state == "running" and not live else run_state.status.state


def trial_state(trial: TrialRecord, live: bool) -> rows.TrialState:
    return "paused" if trial.state == "running" and not live else trial.state


def seconds_of(trial: TrialRecord, run_state: RunState, live: bool) -> float:
    return trial.seconds_at(time.time() if live else run_state.updated)


def columns(run_state: RunState) -> list[str]:
    """The objectives and RLlib's runner health, which are never cut, then the first reported."""
    health = [name for name in (HEALTHY, RESTARTS) if name in run_state.metric_names]
    objectives = run_state.manifest.objectives
    first = itertools.islice(run_state.metric_names, _COLUMNS + len(health))
    names = dict.fromkeys([*objectives, *health, *first])
    return list(names)[: max(_COLUMNS, len(objectives)) + len(health)]


def sweep_row(run_state: RunState, live: bool, seconds_left: float | None = None) -> rows.SweepRow:
    manifest, status = run_state.manifest, run_state.status
    state = sweep_state(run_state, live)
    counts = +run_state.counts
    if not live:
        counts["paused"] += counts.pop("running", 0)
    if state in ("running", "paused"):
        counts["pending"] += run_state.undrawn * run_state.size
    best = run_state.best()
    owner = {"notebook": manifest.notebook, "cell_id": "", "cell_number": 0}
    lost = state != status.state
    return {
        "id": manifest.id,
        "name": manifest.name,
        "state": state,
        "detail": "it was cut off; running its cell again resumes it" if lost else status.detail,
        "metric": manifest.metric,
        "mode": manifest.mode,
        "dimensions": _dimensions(run_state),
        "columns": columns(run_state),
        "metrics": list(itertools.islice(run_state.metric_names, _METRICS)),
        "total": run_state.total,
        "counts": dict(+counts),
        "best": best.number if best else None,
        "seeds": run_state.size,
        "started": manifest.created,
        "seconds_left": seconds_left,
        "importance": importance.of_run(run_state, live),
        "owner": cast(rows.Owner, owner | status.owner),
        "objectives": manifest.objectives,
        "front": list(run_state.front.points()) if manifest.others else [],
        "edges": edges.of_run(run_state),
        "inherited": run_state.inherited * run_state.size,
        "unlimited": status.unlimited,
        "scores_best": manifest.score == "best",
    }


def trial_row(
    trial: TrialRecord, run_state: RunState, live: bool, metrics: Sequence[str] = ()
) -> rows.TrialRow:
    config = nested.drawn_entries(trial.config)
    row: rows.TrialRow = {
        "number": trial.number,
        "group": trial.number // run_state.size,
        "state": trial_state(trial, live),
        "config": {name: _finite(entries.shown(entry)) for name, entry in config.items()},
        "score": _finite(trial.score),
        "metrics": {
            name: reported(trial.metrics[name], _TEXT_CHARACTERS)
            for name in metrics or columns(run_state)
            if name in trial.metrics
        },
        "curve": curve(trial.values),
        "reports": trial.reports,
        "started": trial.started,
        "seconds": seconds_of(trial, run_state, live),
        "error": trial.error[:_ERROR_CHARACTERS],
    }
    if trial.inherited:
        row["inherited"] = True
    if choices := {n: entries.shown(e) for n, e in trial.config.items() if e is not config[n]}:
        row["choices"] = choices
    if run_state.size > 1 and trial.values and run_state.manifest.score == "last":
        step = seeds.common_step([seed.values for seed in run_state.trials_of(row["group"])])
        row["compared"] = step, _finite(trial.values[step - 1])
    return row


def curve(values: Sequence[float]) -> rows.Curve:
    """Evenly thinned, with both ends kept."""
    points = min(len(values), _CURVE_POINTS)
    steps = (1 + i * (len(values) - 1) // max(1, points - 1) for i in range(points))
    return [(step, _finite(values[step - 1])) for step in steps]


def reported(value: Any, longest: int | None = None) -> rows.Plain:
    """A metric's value for a cell of a table, where a list is text."""
    plain: rows.Plain = json.dumps(value) if isinstance(value, list) else _finite(value)
    if longest and isinstance(plain, str) and len(plain) > longest:
        return plain[: longest - 1] + "…"
    return plain


def _dimensions(run_state: RunState) -> list[rows.Dimension]:
    # `sample_from` has no range, so its values are known only from the trials.
    derived = {n: e for trial in run_state.trials[:_FIRST_TRIALS] for n, e in trial.config.items()}
    found: list[rows.Dimension] = []
    for name in {**run_state.dimensions, **derived}:
        known = run_state.dimensions.get(name)
        listed = known.domain.listed if known else type(derived[name]) not in (int, float)
        log = known and known.domain.log
        found.append({"name": name, "scale": "category" if listed else "log" if log else "linear"})
    return found


def _finite(value: Any) -> Any:
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
