"""A sweep at one moment."""

import math
import time
from collections.abc import Sequence

from ipyray.widgets import curves, figures, scatter
from ipyray.widgets.ranking import TIERS, RankedLine, objectives, parts, rank
from ipyray.widgets.sources import SavedSweep
from ipyray.widgets.static_view import StaticView, Table
from ipyray_runtime.protocol.rows import SweepPart, SweepRow, TrialRow

MAX_ROWS = 100
_MAX_DIMENSIONS = 12
_MAX_METRICS = 6


def sweep_static_view(saved: SavedSweep | None) -> StaticView:
    if saved is None:
        return StaticView("The sweep is starting")
    sweep = saved.sweep
    ranked = rank(sweep, saved.trials)
    trials = [trial for line in ranked for trial in line.trials]
    if "parts" in sweep:
        title = f"Sweeps {sweep['name']}"
        lines = [_part(sweep, part, ranked) for part in sweep["parts"]]
    else:
        title = f"Sweep {sweep['name']}: {sweep['state']}"
        lines = [progress(sweep), _best(sweep, sweep, ranked), *_edges(sweep)]
    lines += sweep["detail"].splitlines()[:10]
    if failed := next((trial for trial in trials if trial["error"]), None):
        error = failed["error"].partition("\n")[0][:300]
        whose = f" of {failed['part']}" if "part" in failed else ""
        lines.append(f"Trial {failed['number']}{whose} {failed['state']}: {error}")
    if sweep["state"] == "running":
        title += f", as of {figures.moment(time.time())}"
    over_time = curves.best_so_far if "parts" in sweep else curves.draw
    charts = [scatter.pareto if objectives(sweep)[1:] else over_time, scatter.slices]
    pictures = [picture for chart in charts if (picture := chart(sweep, ranked))]
    return StaticView(title, lines, pictures, _table(sweep, ranked))


def progress(sweep: SweepRow) -> str:
    # Adding to a sweep that has ended drops what it never drew, so those are counted apart.
    total, line = sum(sweep["counts"].values()), _counts(sweep)
    if inherited := sweep.get("inherited"):
        line += f"; {inherited:,} of them inherited"
    if sweep.get("unlimited") and sweep["state"] == "running":
        line += "; no limit"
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


def _counts(part: SweepPart | SweepRow) -> str:
    counts = part["counts"]
    states = ", ".join(f"{counts[state]:,} {state}" for state in TIERS if counts.get(state))
    return figures.counted(sum(counts.values()), "trial") + (f": {states}" if states else "")


def _part(sweep: SweepRow, part: SweepPart, ranked: Sequence[RankedLine]) -> str:
    own = [line for line in ranked if line.part == part["name"]]
    return f"{part['name']}, {part['state']}, {_counts(part)}. {_best(sweep, part, own)}"


def _best(sweep: SweepRow, part: SweepPart | SweepRow, ranked: Sequence[RankedLine]) -> str:
    best, seeds = next((line for line in ranked if line.best), None), part["seeds"]
    if best is None:
        unfinished = part["state"] in ("running", "paused")
        return "No best trial yet" if unfinished else "No best trial: none finished with a score"
    if front := part.get("front"):
        goals = ", ".join(f"{mode} {name}" for name, mode in sweep["objectives"].items())
        members = figures.counted(len(front), "config" if seeds > 1 else "trial")
        return f"The Pareto front of {goals} has {members}, marked *"
    settings = best.trials[0]["config"].items()
    config = ", ".join(f"{name}={figures.setting(value)}" for name, value in settings)
    where = f" in trial {best.number}"
    if seeds > 1:
        where = f", the mean of {seeds} seeds of config {best.number}"
    found = f"Best {_score_name(sweep)} {_score(best, seeds)}{where}"
    return found + (f": {config}" if config else "")


def _edges(sweep: SweepRow) -> list[str]:
    ends = [f"the {edge} end of {name}" for name, edge in sweep.get("edges", {}).items()]
    advice = f"Widen the range, and add --from {sweep['name']} to keep these trials."
    return [f"The best values lie at {' and '.join(ends)}. {advice}"] if ends else []


def _score_name(sweep: SweepRow) -> str:
    return sweep["metric"] + " (best report)" * sweep.get("scores_best", False)


def _score(line: RankedLine, seeds: int) -> str:
    score = figures.metric(line.score)
    if 0 < line.counted < seeds:
        return f"{score} ({line.counted} of {seeds} seeds)"
    return f"{score} ± {figures.roughly(line.margin)}" if math.isfinite(line.margin) else score


def _table(sweep: SweepRow, ranked: Sequence[RankedLine]) -> Table:
    dimensions = [dimension["name"] for dimension in sweep["dimensions"]][:_MAX_DIMENSIONS]
    goals, owners, compared = objectives(sweep), parts(sweep), "parts" in sweep
    metrics = [name for name in sweep["columns"] if name not in goals][:_MAX_METRICS]

    def row(line: RankedLine) -> list[str]:
        config = line.trials[0]["config"]
        seconds = sum(trial["seconds"] for trial in line.trials)
        return [
            *[line.part] * compared,
            f"{'* ' if line.best else ''}{line.number}",
            line.state + ", inherited" * line.inherited,
            _score(line, owners[line.part]["seeds"]),
            *(figures.metric(line.metrics.get(name)) for name in goals[1:]),
            *(figures.setting(config.get(name, figures.NONE)) for name in dimensions),
            *(figures.metric(line.metrics.get(name)) for name in metrics),
            f"{max(trial['reports'] for trial in line.trials):,}",
            figures.NONE if line.inherited else figures.duration(seconds),
        ]

    def started(part: SweepPart | SweepRow) -> int:
        trials = sum(count for state, count in part["counts"].items() if state != "pending")
        return math.ceil(trials / part["seeds"])

    leading = [*["sweep"] * compared, "config" if sweep["seeds"] > 1 else "trial", "state"]
    return Table(
        [*leading, _score_name(sweep), *goals[1:], *dimensions, *metrics, "reports", "time"],
        [row(line) for line in ranked[:MAX_ROWS]],
        max(sum(map(started, owners.values())), len(ranked)),
        ", in the comparison's .trials" if compared else f", in {sweep['name']}.trials",
    )
