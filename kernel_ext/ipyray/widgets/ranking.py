"""The lines of a sweep's table. labextension/src/sweep/entries.ts makes the live ones alike."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from ipyray_runtime.protocol.rows import Metric, Plain, SweepRow, TrialRow, TrialState
from ipyray_runtime.sweeps.store.seeds import margin

TIERS: dict[TrialState, int] = {
    "done": 0,
    "running": 0,
    "paused": 1,
    "pruned": 2,
    "stopped": 3,
    "diverged": 4,
    "failed": 5,
    "pending": 6,
}
# A config is in the first of these that any of its seeds is in.
_TELLING: list[TrialState] = ["running", "paused", "failed", "diverged", "stopped", "pruned"]


@dataclass(frozen=True)
class RankedLine:
    """One trial, or all the seeds of one config. `counted` of them are in its score."""

    number: int
    state: TrialState
    score: Metric | None
    metrics: dict[str, Plain]
    trials: Sequence[TrialRow]
    counted: int = 1
    margin: float = math.nan

    def holds(self, trial: int | None) -> bool:
        return any(row["number"] == trial for row in self.trials)


def rank(sweep: SweepRow, trials: Sequence[TrialRow]) -> list[RankedLine]:
    """Best first, and without the pending. What went wrong is below all that is sound."""
    if sweep["seeds"] > 1:
        groups: dict[int, list[TrialRow]] = {}
        for trial in sorted(trials, key=lambda trial: trial["number"]):
            groups.setdefault(trial["group"], []).append(trial)
        lines = [_config(seeds, sweep["seeds"]) for seeds in groups.values()]
    else:
        lines = [RankedLine(t["number"], t["state"], t["score"], t["metrics"], [t]) for t in trials]
    sign = -1 if sweep["mode"] == "max" else 1

    def place(line: RankedLine) -> tuple[int, float, int]:
        badness = sign * line.score if isinstance(line.score, int | float) else math.inf
        return TIERS[line.state], badness, line.number

    return sorted((line for line in lines if line.state != "pending"), key=place)


def _config(seeds: list[TrialRow], wanted: int) -> RankedLine:
    states = {trial["state"] for trial in seeds}
    done = [trial for trial in seeds if trial["state"] == "done"]
    if done and "pruned" not in states:
        level, found = done, [trial["score"] for trial in done]
    else:
        reported = [trial for trial in seeds if "compared" in trial]
        found = [trial["compared"][1] for trial in reported]
        # Of the other metrics a row has only the last values.
        level = [trial for trial in reported if trial["compared"][1] == trial["score"]]
    scores = [score for score in found if isinstance(score, int | float)]
    rest: TrialState = "done" if len(done) >= wanted else "running" if done else "pending"
    names = dict.fromkeys(name for trial in level for name in trial["metrics"])
    return RankedLine(
        seeds[0]["group"],
        next((state for state in _TELLING if state in states), rest),
        statistics.fmean(scores) if scores else None,
        {name: _summary([trial["metrics"].get(name) for trial in level]) for name in names},
        seeds,
        len(scores),
        margin(scores),
    )


def _summary(values: list[Plain]) -> Plain:
    """The mean of numbers, or else each different value."""
    present = [value for value in values if value is not None]
    if numbers := [float(value) for value in present if type(value) in (int, float)]:
        return statistics.fmean(numbers)
    return ", ".join(dict.fromkeys(map(str, present)))
