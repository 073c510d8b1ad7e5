"""A sweep at one moment."""

import math
import time
from collections.abc import Sequence

from ipyray.widgets import curves, figures
from ipyray.widgets.ranking import TIERS, RankedLine, rank
from ipyray.widgets.sources import SavedSweep
from ipyray.widgets.static_view import StaticView, Table
from ipyray_runtime.protocol.rows import SweepRow, TrialRow

MAX_ROWS = 100
_MAX_DIMENSIONS = 12
_MAX_METRICS = 6


def sweep_static_view(saved: SavedSweep | None) -> StaticView:
    if saved is None:
        return StaticView("The sweep is starting")
    sweep = saved.sweep
    ranked = rank(sweep, saved.trials)
    trials = [trial for line in ranked for trial in line.trials]
    lines = [progress(sweep), _best(sweep, ranked)]
    lines += sweep["detail"].splitlines()[:10]
    if failed := next((trial for trial in trials if trial["error"]), None):
        error = failed["error"].partition("\n")[0][:300]
        lines.append(f"Trial {failed['number']} {failed['state']}: {error}")
    title = f"Sweep {sweep['name']}: {sweep['state']}"
    if sweep["state"] == "running":
        title += f", as of {figures.moment(time.time())}"
    return StaticView(title, lines, curves.draw(sweep, trials), _table(sweep, ranked))


def progress(sweep: SweepRow) -> str:
    counts = sweep["counts"]
    states = ", ".join(f"{counts[state]:,} {state}" for state in TIERS if counts.get(state))
    # Adding to a sweep that has ended drops what it never drew, so those are counted apart.
    total = sum(counts.values())
    line = figures.counted(total, "trial") + (f": {states}" if states else "")
    if sweep["total"] > total:
        line += f"; {sweep['total'] - total:,} more never started"
    if sweep["state"] == "running" and sweep["seconds_left"] is not None:
        line += f"; about {figures.duration(sweep['seconds_left'])} left"
    return line


def abridged(saved: SavedSweep) -> SavedSweep:
    """With only the trials that its table shows."""
    lines = rank(saved.sweep, saved.trials)[:MAX_ROWS]
    return SavedSweep(saved.sweep, [trial for line in lines for trial in line.trials])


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


def _best(sweep: SweepRow, ranked: Sequence[RankedLine]) -> str:
    best = next((line for line in ranked if line.holds(sweep["best"])), None)
    if best is None:
        unfinished = sweep["state"] in ("running", "paused")
        return "No best trial yet" if unfinished else "No best trial: none finished with a score"
    settings = best.trials[0]["config"].items()
    config = ", ".join(f"{name}={figures.setting(value)}" for name, value in settings)
    found = f"{figures.metric(best.score)} in trial {best.number}"
    if sweep["seeds"] > 1:
        found = f"{_score(sweep, best)}, the mean of {sweep['seeds']} seeds of config {best.number}"
    return f"Best {sweep['metric']} {found}" + (f": {config}" if config else "")


def _score(sweep: SweepRow, line: RankedLine) -> str:
    score = figures.metric(line.score)
    if 0 < line.counted < sweep["seeds"]:
        return f"{score} ({line.counted} of {sweep['seeds']} seeds)"
    return f"{score} ± {figures.roughly(line.margin)}" if math.isfinite(line.margin) else score


def _table(sweep: SweepRow, ranked: Sequence[RankedLine]) -> Table:
    dimensions = [dimension["name"] for dimension in sweep["dimensions"]][:_MAX_DIMENSIONS]
    metrics = [name for name in sweep["columns"] if name != sweep["metric"]][:_MAX_METRICS]
    grouped = sweep["seeds"] > 1

    def row(line: RankedLine) -> list[str]:
        config = line.trials[0]["config"]
        return [
            f"{'* ' if line.holds(sweep['best']) else ''}{line.number}",
            line.state,
            _score(sweep, line),
            *(figures.setting(config.get(name, figures.NONE)) for name in dimensions),
            *(figures.metric(line.metrics.get(name)) for name in metrics),
            f"{max(trial['reports'] for trial in line.trials):,}",
            figures.duration(sum(trial["seconds"] for trial in line.trials)),
        ]

    leading = ["config" if grouped else "trial", "state", sweep["metric"]]
    started = sum(count for state, count in sweep["counts"].items() if state != "pending")
    return Table(
        [*leading, *dimensions, *metrics, "reports", "time"],
        [row(line) for line in ranked[:MAX_ROWS]],
        max(math.ceil(started / sweep["seeds"]), len(ranked)),
        f", in {sweep['name']}.trials",
    )
