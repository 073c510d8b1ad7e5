"""`--from`: the finished trials of a sweep, an Optuna study or a DataFrame, for a new run."""

import hashlib
import json
import math
import re
import statistics
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ipyray import session
from ipyray.flags.values import nearest
from ipyray.sweeps import stored
from ipyray.sweeps.handle import Sweep
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps import metrics
from ipyray_runtime.sweeps.search_space import entries
from ipyray_runtime.sweeps.store.runs import Manifest

MOST_TRIALS = 20_000
_MOST_POINTS = 500_000  # of all curves together; past its share, a trial brings only its score
_STATES = {"done": "done", "complete": "done", "terminated": "done", "pruned": "pruned"}
# The columns of `sweep.trials` that are no dimensions.
_OURS = {"state", "reports", "seconds", "error", "inherited", "config", "seed", "trial"}

Fields = dict[str, Any]  # of a TrialRecord


class CannotInherit(ValueError):
    def __str__(self) -> str:
        return f"--from: {super().__str__()}"


@dataclass
class Inheritance:
    key: str  # what stands for it in the run's identity
    configs: list[dict[str, Any]]  # as `ParamSuggester.inherit` takes them


def read(given: object, new: Manifest, *, named: bool, fresh: bool) -> Inheritance:
    """`named`: the new run has no dimensions but those of `new.names`."""
    source = _resolved(given)
    if isinstance(source, Sweep):
        groups = list(_of_sweep(source, new))
    elif isinstance(source, getattr(sys.modules.get("optuna"), "Study", ())):
        groups = [[trial] for trial in _of_study(source, new)]
    elif isinstance(source, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        groups = _of_frame(source, new, named)
    else:
        raise CannotInherit(
            f"it takes a sweep, an Optuna study or a DataFrame, not a {type(source).__name__}"
        )
    groups = [group for group in groups if all(_is_scored(trial, new) for trial in group)]
    key = _key(source, groups, new, fresh)
    size = new.seeds or 1
    if not groups:
        raise CannotInherit(f"it has no finished trial with {_listed(new.objectives)}")
    if len(groups) * size > MOST_TRIALS:
        raise CannotInherit(
            f"it has {len(groups) * size:,} finished trials, and a run inherits {MOST_TRIALS:,} at "
            "most. Pass a DataFrame of those that matter."
        )
    had = dict.fromkeys(name for group in groups for name in group[0]["config"])
    if named and not any(_is_among(name, new.names) for name in had):
        raise CannotInherit(
            f"it has none of the dimensions {_listed(new.names)}; it has {_listed(had) or 'none'}"
        )
    points = _MOST_POINTS // (len(groups) * size)
    configs = [{"seeds": len(g), "trials": _as_seeds(g, new, points)} for g in groups]
    return Inheritance(key, configs)


def _resolved(given: object) -> Any:
    """A word is a variable, or else a stored sweep: `name`, or `name:2` for its second run."""
    if not isinstance(given, str):
        return given
    namespace = session.current().namespace
    if given in namespace and not callable(namespace[given]):
        return namespace[given]
    name, _, run = given.partition(":")
    try:
        return stored.load_sweep(name, int(run) if run else None)
    except (IpyrayError, ValueError) as error:
        raise CannotInherit(str(error)) from None


def _key(source: object, groups: list[list[Fields]], new: Manifest, fresh: bool) -> str:
    if not isinstance(source, Sweep):
        return hashlib.blake2b(json.dumps(groups).encode(), digest_size=16).hexdigest()
    old = source._source.run.manifest
    # Once `%%tune s --from s` has run, `s` is that run, and the cell must find it again.
    same = old.name == new.name and old.identity == new.identity | {
        "--from": old.identity.get("--from")
    }
    return old.identity["--from"] if same and not fresh else old.id


def _of_sweep(sweep: Sweep, new: Manifest) -> Iterator[list[Fields]]:
    run_state = sweep._source.run_state()
    _check_keys(new, list(run_state.metric_names), "its trials have not reported")
    for config in range(len(run_state.configs)):
        group = []
        for trial in run_state.trials_of(config):
            curve = [report[new.metric] for report in trial.history if new.metric in report]
            if new.metric == run_state.manifest.metric:
                curve = list(trial.values)
            fields = _trial(trial.state, trial.config, trial.metrics, curve, new)
            origin = trial.origin if trial.inherited else (sweep._source.id, trial.number)
            group.append(fields | {"seconds": trial.seconds, "origin": origin})
        # A seed that had yet to start when its config was pruned has nothing to tell.
        if group := [it for it in group if it["values"] or it["state"] != "pruned"]:
            yield group


def _of_study(study: Any, new: Manifest) -> Iterator[Fields]:
    """Its values are matched by name if it names them so, and otherwise by position."""
    names = study.metric_names or []
    if not new.objectives.keys() <= set(names):
        names = list(new.objectives)
    theirs = [direction.name[:3].lower() for direction in study.directions]
    if len(theirs) != len(names) or new.objectives.items() - set(zip(names, theirs, strict=True)):
        raise CannotInherit(
            f"the study's directions are {','.join(theirs)}, and --mode is "
            f"{','.join(new.objectives.values())}"
        )
    for trial in study.get_trials(deepcopy=False):
        scores = dict(zip(names, trial.values or (), strict=False))
        curve = [value for _, value in sorted(trial.intermediate_values.items())]
        if trial.state.name == "COMPLETE" and curve[-1:] != [scores[new.metric]]:
            curve.append(scores[new.metric])
        config = {name: entries.entry_of(value) for name, value in trial.params.items()}
        yield _trial(trial.state.name, config, scores, curve, new)


def _of_frame(frame: Any, new: Manifest, named: bool) -> list[list[Fields]]:
    """As `sweep.trials`, Optuna's `trials_dataframe` or Ray Tune's `get_dataframe` gives it."""
    # A column of whole numbers with gaps has become floats.
    whole = {
        c: frame[c].convert_dtypes()
        for c in frame.columns.unique()
        if frame[[c]].isna().any().any()
    }
    frame = frame.copy()
    for column, values in whole.items():
        frame[column] = values
    columns = [str(column) for column in frame.columns]
    scores = {}
    for place, name in enumerate(new.objectives):
        optunas = [f"values_{name}", f"values_{place}" if new.others else "value"]
        scores[name] = next((c for c in (name, *optunas) if c in columns), name)
    _check_keys(
        new, [name for name in scores if scores[name] in columns] + columns, "it has no column"
    )
    dimensions = {
        c: re.sub("^(params_|config/)", "", c) for c in columns if c not in scores.values()
    }
    if named:
        dimensions = {
            c: name for c, name in dimensions.items() if _is_among(name, new.names)
        } or dimensions
    elif marked := {c: name for c, name in dimensions.items() if c != name}:
        dimensions = marked
    else:
        dimensions = {c: name for c, name in dimensions.items() if c not in _OURS}
    groups: dict[object, list[Fields]] = {}
    cells = zip(frame.itertuples(index=False), frame.notna().itertuples(index=False), strict=True)
    for place, (values, present) in enumerate(cells):
        row = {c: value for c, value, there in zip(columns, values, present, strict=True) if there}
        config = {name: entries.entry_of(row[c]) for c, name in dimensions.items() if c in row}
        reported = {name: _number(row[c], c) for name, c in scores.items() if c in row}
        group = json.dumps(config) if "seed" in columns else place
        trial = _trial(str(row.get("state", "done")), config, reported, [], new)
        groups.setdefault(group, []).append(trial)
    return list(groups.values())


def _number(value: object, column: str) -> float:
    if (number := metrics.number(value)) is None:
        raise CannotInherit(f"its column `{column}` holds {value!r}, which is no number")
    return number


def _trial(
    state: str, config: Mapping[str, Any], last: Mapping[str, Any], curve: list[Any], new: Manifest
) -> Fields:
    numbers = {name: value for name, value in last.items() if isinstance(value, int | float)}
    curve = [
        value for value in curve or [numbers.get(new.metric)] if isinstance(value, int | float)
    ]
    return {
        "state": _STATES.get(state.strip().lower()),
        "config": dict(config),
        "metrics": numbers,
        "values": curve,
        "reports": len(curve),
    }


def _scores(trial: Fields, new: Manifest) -> dict[str, float]:
    curve = [value for value in trial["values"] if new.score == "last" or math.isfinite(value)]
    best = min if new.mode == "min" else max
    score = best(curve if new.score == "best" else curve[-1:], default=math.nan)
    return {new.metric: score} | {name: trial["metrics"].get(name, math.nan) for name in new.others}


def _is_scored(trial: Fields, new: Manifest) -> bool:
    return bool(trial["state"]) and all(map(math.isfinite, _scores(trial, new).values()))


def _as_seeds(group: list[Fields], new: Manifest, points: int) -> list[Fields]:
    """A trial for each of the new run's seeds. If it has another number, each has the mean."""
    size = new.seeds or 1
    if len(group) == size:
        return [
            it | {"values": [_scores(it, new)[new.metric]]} if it["reports"] > points else it
            for it in group
        ]
    means = {
        name: statistics.fmean(_scores(it, new)[name] for it in group) for name in new.objectives
    }
    state = "done" if all(it["state"] == "done" for it in group) else "pruned"
    return [group[0] | _trial(state, group[0]["config"], means, [], new)] * size


def _check_keys(new: Manifest, known: list[str], lack: str) -> None:
    for name in new.objectives:
        if known and name not in known:
            hint = nearest(name, known) or f"; it has {_listed(known)}"
            raise CannotInherit(f"{lack} `{name}`{hint}")


def _is_among(name: str, names: list[str]) -> bool:
    return any(f"{name}/".startswith(f"{known}/") for known in names)


def _listed(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in list(names)[:20])
