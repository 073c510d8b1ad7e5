"""A run's trials, reports and configs as DataFrames."""

import math
from typing import Any

import pandas as pd

from ipyray_runtime.sweeps.search_space import entries, nested
from ipyray_runtime.sweeps.store import importance, tables
from ipyray_runtime.sweeps.store.run_state import RunState, TrialRecord
from ipyray_runtime.sweeps.store.seeds import margin


def trials(run_state: RunState, live: bool) -> pd.DataFrame:
    records = list(run_state.trials)
    first: dict[str, list[Any]] = {"state": [tables.trial_state(t, live) for t in records]}
    last: dict[str, list[Any]] = {
        "reports": [t.reports for t in records],
        "seconds": [tables.seconds_of(t, run_state, live) for t in records],
        "error": [t.error or None for t in records],
    }
    if run_state.inherited:
        first["inherited"] = [t.inherited for t in records]
    manifest = run_state.manifest
    columns = first | _dimensions(records, taken={*first, *manifest.objectives})
    if run_state.manifest.seeds:
        columns["config"] = [t.number // run_state.size for t in records]
        columns["seed"] = [t.number % run_state.size for t in records]
    for name in dict.fromkeys([*manifest.objectives, *run_state.metric_names]):
        column = f"metrics/{name}" if name in columns else name
        columns[column] = [t.metrics.get(name, math.nan) for t in records]
    for key in dict.fromkeys(key for t in records for key in t.user_attrs):
        columns[f"user_attrs/{key}"] = [t.user_attrs.get(key) for t in records]
    if manifest.score == "best":
        columns[manifest.metric] = [math.nan if t.score is None else t.score for t in records]
    # What the user has named comes first: ours give way.
    columns |= {f"trial/{name}" if name in columns else name: v for name, v in last.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(records), name="trial"))


def history(run_state: RunState) -> pd.DataFrame:
    rows = [
        {"trial": trial.number, "training_iteration": count}
        | {"metrics/trial" if key == "trial" else key: value for key, value in report.items()}
        for trial in list(run_state.trials)
        for count, report in enumerate(trial.history, 1)
    ]
    first = ["trial", "training_iteration", run_state.manifest.metric]
    return pd.DataFrame(rows, columns=None if rows else first)


def configs(run_state: RunState) -> pd.DataFrame:
    ranking = run_state.ranking()
    means = [run_state.mean(config) for config in ranking]
    counts = [run_state.configs[config].inherited_seeds or run_state.size for config in ranking]
    # A config that was inherited from another number of seeds has brought only its mean.
    margins = [
        margin(
            [t.values[t.scored_at] for t in run_state.trials_of(config) if count == run_state.size]
        )
        for config, count in zip(ranking, counts, strict=True)
    ]
    summary: dict[str, list[Any]] = {
        "mean": means,
        "low": [mean - half for mean, half in zip(means, margins, strict=True)],
        "high": [mean + half for mean, half in zip(means, margins, strict=True)],
        "seeds": counts,
    }
    if run_state.manifest.others:
        every = [run_state.means(config) for config in ranking]
        for place, name in enumerate(run_state.manifest.objectives):
            summary[f"metrics/{name}" if name in summary else name] = [it[place] for it in every]
    firsts = [run_state.trials_of(config)[0] for config in ranking]
    columns = summary | _dimensions(firsts, taken=set(summary))
    return pd.DataFrame(columns, index=pd.Index(ranking, name="config", dtype=int))


def pareto(run_state: RunState, live: bool) -> pd.DataFrame:
    front = list(run_state.front.points())
    return (configs(run_state) if run_state.manifest.seeds else trials(run_state, live)).loc[front]


def shares(run_state: RunState, live: bool) -> "pd.Series[float]":
    found = importance.of_run(run_state, live)
    return pd.Series(found, name="importance", dtype=float).rename_axis("dimension")


def _dimensions(records: list[TrialRecord], taken: set[str]) -> dict[str, list[Any]]:
    drawn = [nested.drawn_entries(record.config) for record in records]
    names = dict.fromkeys(name for config in drawn for name in config)
    return {
        f"config/{name}" if name in taken else name: [
            entries.value_of(config.get(name)) for config in drawn
        ]
        for name in names
    }
