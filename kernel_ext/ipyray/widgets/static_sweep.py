"""A sweep at one moment."""

import statistics
import time
from collections.abc import Sequence

from ipyray.widgets import curves, figures
from ipyray.widgets.sources import SavedSweep
from ipyray.widgets.static_view import StaticView, Table
from ipyray_runtime.protocol.rows import SweepRow, TrialRow, TrialState

MAX_ROWS = 100
_MAX_DIMENSIONS = 12
_MAX_METRICS = 6
_TIERS: dict[TrialState, int] = {
    "done": 0,
    "running": 0,
    "paused": 1,
    "pruned": 2,
    "stopped": 3,
    "diverged": 4,
    "failed": 5,
    "pending": 6,
}


def sweep_static_view(saved: SavedSweep) -> StaticView:
    sweep = saved.sweep
    ranked = rank(sweep, saved.trials)
    lines = [progress(sweep), _best(sweep, ranked)]
    lines += sweep["detail"].splitlines()[:10]
    if failed := next((trial for trial in ranked if trial["error"]), None):
        lines.append(f"Trial {failed['number']} {failed['state']}: {failed['error']}")
    title = f"Sweep {sweep['name']}: {sweep['state']}"
    if sweep["state"] == "running":
        title += f", as of {figures.moment(time.time())}"
    return StaticView(title, lines, curves.draw(sweep, ranked), _table(sweep, ranked))


def progress(sweep: SweepRow) -> str:
    counts = sweep["counts"]
    states = ", ".join(f"{counts[state]:,} {state}" for state in _TIERS if counts.get(state))
    line = figures.counted(sweep["total"], "trial") + (f": {states}" if states else "")
    if sweep["state"] == "running" and sweep["seconds_left"] is not None:
        line += f"; about {figures.duration(sweep['seconds_left'])} left"
    return line


def rank(sweep: SweepRow, trials: Sequence[TrialRow]) -> list[TrialRow]:
    """Best first, and without the pending. Seeds of one config stay together."""
    sign = -1 if sweep["mode"] == "max" else 1
    means = _means(trials) if sweep["seeds"] > 1 else {}

    def place(trial: TrialRow) -> tuple[int, float, int]:
        score = means.get(trial["group"], trial["score"])
        badness = sign * score if isinstance(score, int | float) else float("inf")
        return _TIERS[trial["state"]], badness, trial["number"]

    return sorted((trial for trial in trials if trial["state"] != "pending"), key=place)


def cut_off(saved: SavedSweep, why: str) -> SavedSweep:
    """What was last seen of a sweep whose cluster is gone, with nothing marked as running."""
    counts = dict(saved.sweep["counts"])
    counts["paused"] = counts.get("paused", 0) + counts.pop("running", 0)
    sweep: SweepRow = {**saved.sweep, "state": "paused", "counts": counts, "detail": why}
    trials: list[TrialRow] = [
        {**trial, "state": "paused"} if trial["state"] == "running" else trial
        for trial in saved.trials
    ]
    return SavedSweep(sweep, trials)


def _means(trials: Sequence[TrialRow]) -> dict[int, float]:
    groups: dict[int, list[TrialRow]] = {}
    for trial in trials:
        groups.setdefault(trial["group"], []).append(trial)
    scores = {group: _comparable_scores(seeds) for group, seeds in groups.items()}
    return {group: statistics.fmean(values) for group, values in scores.items() if values}


def _comparable_scores(seeds: Sequence[TrialRow]) -> list[float]:
    """Of the seeds that are done; of a pruned config, those at the last step that all reached."""
    scores = [trial["score"] for trial in seeds if trial["state"] == "done"]
    reported = [dict(trial["curve"]) for trial in seeds if trial["curve"]]
    if reported and any(trial["state"] == "pruned" for trial in seeds):
        common = set(reported[0]).intersection(*reported)
        scores = [curve[max(common)] for curve in reported] if common else []
    return [score for score in scores if isinstance(score, int | float)]


def _best(sweep: SweepRow, ranked: Sequence[TrialRow]) -> str:
    best = next((trial for trial in ranked if trial["number"] == sweep["best"]), None)
    if best is None:
        unfinished = sweep["state"] in ("running", "paused")
        return "No best trial yet" if unfinished else "No best trial: none finished with a score"
    config = ", ".join(f"{name}={figures.setting(value)}" for name, value in best["config"].items())
    found = f"{figures.metric(best['score'])} in trial {best['number']}"
    if sweep["seeds"] > 1 and (mean := _means(ranked).get(best["group"])) is not None:
        found = (
            f"{figures.metric(mean)}, the mean of {sweep['seeds']} seeds of config {best['group']}"
        )
    return f"Best {sweep['metric']} {found}" + (f": {config}" if config else "")


def _table(sweep: SweepRow, ranked: Sequence[TrialRow]) -> Table:
    dimensions = [dimension["name"] for dimension in sweep["dimensions"]][:_MAX_DIMENSIONS]
    metrics = [name for name in sweep["columns"] if name != sweep["metric"]][:_MAX_METRICS]
    grouped = sweep["seeds"] > 1

    def row(trial: TrialRow) -> list[str]:
        config = trial["config"]
        return [
            f"{'* ' if trial['number'] == sweep['best'] else ''}{trial['number']}",
            *([str(trial["group"])] if grouped else []),
            trial["state"],
            figures.metric(trial["score"]),
            *(figures.setting(config.get(name, figures.NONE)) for name in dimensions),
            *(figures.metric(trial["metrics"].get(name)) for name in metrics),
            f"{trial['reports']:,}",
            figures.duration(trial["seconds"]),
        ]

    leading = ["trial", *(["config"] if grouped else []), "state", sweep["metric"]]
    started = sum(count for state, count in sweep["counts"].items() if state != "pending")
    return Table(
        [*leading, *dimensions, *metrics, "reports", "time"],
        [row(trial) for trial in ranked[:MAX_ROWS]],
        max(started, len(ranked)),
        f", in {sweep['name']}.trials",
    )
