"""Several runs as the rows of one view, scored alike."""

import collections
from collections.abc import Mapping
from typing import Any

from ipyray.sweeps.source import Source
from ipyray.widgets import SavedSweep, ranking
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol.actions import ActionCall
from ipyray_runtime.protocol.rows import Dimension, SweepPart, SweepRow, TrialRow, TrialState
from ipyray_runtime.sweeps.store import tables
from ipyray_runtime.sweeps.store.details import RunDetails
from ipyray_runtime.sweeps.store.run_state import RunState
from ipyray_runtime.sweeps.store.runs import Mode

_COLUMNS = 5


def read(sources: Mapping[str, Source], objectives: dict[str, Mode]) -> SavedSweep:
    try:
        states = {name: source.run_state() for name, source in sources.items()}
    except FileNotFoundError:
        raise IpyrayError("a sweep of this comparison has been deleted") from None
    sweeps = {name: tables.sweep_row(states[name], sources[name].live) for name in sources}
    every = list(sweeps.values())
    metric, mode = next(iter(objectives.items()))
    columns = list(dict.fromkeys([*objectives, *(c for one in every for c in one["columns"])]))
    del columns[max(_COLUMNS, len(objectives)) :]
    details = {name: RunDetails(sources[name].run, states[name]) for name in sources}
    parts: list[SweepPart] = []
    trials: list[TrialRow] = []
    for name, sweep in sweeps.items():
        rows = _rows(states[name], sources[name].live, details[name], metric, columns)
        part: SweepPart = {
            "name": name,
            "state": sweep["state"],
            "counts": sweep["counts"],
            "seeds": sweep["seeds"],
            "best": sweep["best"],
            "front": sweep["front"],
        }
        if sweep["objectives"] != objectives:
            part["front"], part["best"] = [], _best({**sweep, "mode": mode}, rows)
        parts.append(part)
        trials += [{**row, "part": name} for row in rows]
    counts = collections.Counter[TrialState]()
    for one in every:
        counts.update(one["counts"])
    whole: SweepRow = {
        **every[0],
        "id": "comparison",
        "name": " and ".join([", ".join(list(sources)[:-1]), list(sources)[-1]]),
        "state": "running" if any(one["state"] == "running" for one in every) else "done",
        "detail": "",
        "metric": metric,
        "mode": mode,
        "objectives": objectives,
        "dimensions": _dimensions(every),
        "columns": columns,
        "metrics": list(dict.fromkeys(name for one in every for name in one["metrics"])),
        "total": counts.total(),
        "counts": dict(counts),
        "seeds": max(one["seeds"] for one in every),
        "inherited": sum(one["inherited"] for one in every),
        "scores_best": all(one["scores_best"] and one["metric"] == metric for one in every),
        "parts": parts,
        "best": None,
        "front": [],
        "importance": {},
        "edges": {},
        "seconds_left": None,
    }
    if len({one["scores_best"] and one["metric"] == metric for one in every}) > 1:
        whole["detail"] = "Some are scored by their best report, and others by their last."

    def answer(call: ActionCall[Any]) -> Any:
        if call.arguments["sweep"] not in details:
            raise IpyrayError(f"the comparison has no sweep {call.arguments['sweep']}")
        return details[call.arguments["sweep"]].answer(call)

    return SavedSweep(whole, trials, answer)


def _rows(
    run_state: RunState, live: bool, details: RunDetails, metric: str, columns: list[str]
) -> list[TrialRow]:
    rows = []
    for trial in list(run_state.trials):
        row = tables.trial_row(trial, run_state, live, columns)
        if metric != run_state.manifest.metric:
            (row["curve"],) = details.curves([trial.number], metric)
            row["score"] = row["curve"][-1][1] if row["curve"] else None
            # An inherited trial has its last values, and no history.
            if trial.inherited and isinstance(last := row["metrics"].get(metric), int | float):
                row["score"] = last
            row.pop("compared", None)
        rows.append(row)
    return rows


def _best(sweep: SweepRow, rows: list[TrialRow]) -> int | None:
    """The best seed of the best config whose every seed is done, as for `sweep.best`."""
    for line in ranking.rank({**sweep, "front": []}, rows):
        if (
            line.state == "done"
            and line.counted == sweep["seeds"]
            and isinstance(line.score, float | int)
        ):
            return ranking.rank({**sweep, "front": [], "seeds": 1}, line.trials)[0].number
    return None


def _dimensions(sweeps: list[SweepRow]) -> list[Dimension]:
    """One that is a range in any sweep is drawn as that range, if its values allow."""
    found: dict[str, Dimension] = {}
    for dimension in (dimension for sweep in sweeps for dimension in sweep["dimensions"]):
        if found.get(dimension["name"], {"scale": "category"})["scale"] == "category":
            found[dimension["name"]] = dimension
    return list(found.values())
