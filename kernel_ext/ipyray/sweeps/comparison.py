"""`ipyray.compare`: several sweeps in one table and one set of charts."""

import math
from typing import TYPE_CHECKING, Any, Literal

from ipyray.sweeps import stored
from ipyray.sweeps.handle import Sweep
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps.store.runs import Mode

if TYPE_CHECKING:
    import pandas as pd

    from ipyray.widgets import SavedSweep, View


class Comparison:
    """What `compare` returns. As a cell's last expression it shows its table and charts."""

    def __init__(self, sweeps: dict[str, Sweep], objectives: dict[str, Mode]) -> None:
        self._sweeps = sweeps
        self._objectives = objectives

    @property
    def trials(self) -> "pd.DataFrame":
        """Each sweep's `trials`, indexed by `sweep` and `trial`."""
        import pandas as pd

        frames = {name: sweep.trials for name, sweep in self._sweeps.items()}
        return pd.concat(frames, names=["sweep"])

    @property
    def summary(self) -> "pd.DataFrame":
        """A row for each sweep: its `best` score, with the `trial` and `config` that had it.

        With `--seeds`, `best` is a mean, and `low` and `high` are its 95% interval.
        With several objectives there is only `front`, the size of the Pareto front.
        """
        import pandas as pd

        from ipyray.widgets import ranking

        saved = self._read()
        bests = {line.part: line for line in ranking.rank(saved.sweep, saved.trials) if line.best}
        rows: dict[str, dict[str, Any]] = {}
        for part in saved.sweep["parts"]:
            name, counts, number = part["name"], part["counts"], part["best"]
            row = rows[name] = {"state": part["state"], "trials": sum(counts.values())}
            row["done"] = counts.get("done", 0)
            row["seconds"] = sum(t["seconds"] for t in saved.trials if t["part"] == name)
            if len(self._objectives) > 1:
                row["front"] = len(part["front"])
                continue
            line = bests.get(name)
            score, margin = (float(line.score or 0), line.margin) if line else (math.nan, math.nan)
            row |= {"best": score, "low": score - margin, "high": score + margin, "trial": number}
            row["config"] = None if number is None else self._sweeps[name][number].config
        return pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="sweep"))

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self._sweeps)} by {', '.join(self._objectives)}>"

    def _ipython_display_(self) -> None:
        self._view().show()

    def _view(self) -> "View":
        from ipyray.widgets import comparison_view

        return comparison_view(self._read)

    def _read(self) -> "SavedSweep":
        from ipyray.sweeps import compared_rows

        sources = {name: sweep._source for name, sweep in self._sweeps.items()}
        return compared_rows.read(sources, self._objectives)


def compare(
    *sweeps: Sweep | str, metric: str | None = None, mode: Literal["min", "max"] | None = None
) -> Comparison:
    """Put two or more sweeps side by side. It needs no cluster, and follows those that run.

    A string is a stored sweep's name, or `name:2` for its second run. Sweeps with different
    objectives need `metric`, which each must have reported, and `mode` unless it is known.
    """
    if len(sweeps) < 2:
        raise TypeError("compare takes two or more sweeps, as in compare(a, b) or compare(*found)")
    if mode not in (None, "min", "max"):
        raise ValueError(f"mode is 'min' or 'max', not {mode!r}")
    named = _named([_opened(given) for given in sweeps])
    return Comparison(named, _objectives(named, metric, mode))


def _opened(given: object) -> Sweep:
    if isinstance(given, Sweep):
        return given
    if not isinstance(given, str):
        raise TypeError(f"compare takes sweeps or their names, not a {type(given).__name__}")
    name, colon, run = (piece.strip() for piece in given.rpartition(":"))
    if colon and run.isdecimal():
        return stored.load_sweep(name, int(run))
    return stored.load_sweep(given.strip())


def _named(sweeps: list[Sweep]) -> dict[str, Sweep]:
    """Runs of one name are told apart by their numbers."""
    names = [sweep.name for sweep in sweeps]
    named: dict[str, Sweep] = {}
    for place, sweep in enumerate(sweeps, 1):
        name = sweep.name
        if any(other._source.id == sweep._source.id for other in named.values()):
            raise IpyrayError(f"the same run of `{name}` is given twice; `%tune` lists the runs")
        if names.count(name) > 1:
            name += f":{stored.number_of(sweep._source.run)}"
        named[f"{name} ({place})" if name in named else name] = sweep
    return named


def _objectives(sweeps: dict[str, Sweep], metric: str | None, mode: Mode | None) -> dict[str, Mode]:
    states = {name: sweep._source.run_state() for name, sweep in sweeps.items()}
    goals = {name: run_state.manifest.objectives for name, run_state in states.items()}
    first = next(iter(goals.values()))
    if metric is None and mode is None and all(goal == first for goal in goals.values()):
        return first
    if metric is None:
        if len(names := {name for goal in goals.values() for name in goal}) > 1:
            each = "; ".join(f"{name}: {', '.join(goal)}" for name, goal in goals.items())
            raise IpyrayError(f"say which metric to compare, with metric=. Theirs are {each}")
        (metric,) = names
    for name, run_state in states.items():
        if metric not in goals[name] and metric not in run_state.metric_names:
            known = ", ".join(list(run_state.metric_names)[:20]) or "nothing yet"
            raise IpyrayError(f"sweep `{name}` has not reported `{metric}`; it has {known}")
    modes = {mode} if mode else {goal[metric] for goal in goals.values() if metric in goal}
    if len(modes) != 1:
        raise IpyrayError(f"say whether a lower or higher `{metric}` is better, with mode=")
    return {metric: modes.pop()}
