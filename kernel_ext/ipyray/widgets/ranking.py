"""The lines of a sweep's table. labextension/src/sweep/entries.ts makes the live ones alike."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ipyray_runtime.protocol.rows import Metric, Plain, SweepPart, SweepRow, TrialRow, TrialState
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
    best: bool = False
    """With several objectives, on the front."""

    @property
    def part(self) -> str:
        return self.trials[0].get("part", "")

    @property
    def inherited(self) -> bool:
        return self.trials[0].get("inherited", False)


def objectives(sweep: SweepRow) -> list[str]:
    return list(sweep.get("objectives") or [sweep["metric"]])


def parts(sweep: SweepRow) -> dict[str, SweepPart | SweepRow]:
    """By the `part` of their trials, which is empty outside a comparison."""
    return {part["name"]: part for part in sweep.get("parts", [])} or {"": sweep}


def rank(sweep: SweepRow, trials: Sequence[TrialRow]) -> list[RankedLine]:
    """The front, then best first, without the pending. What went wrong is below the sound."""
    owners = parts(sweep)
    fronts = {name: set(part.get("front", [])) for name, part in owners.items()}
    groups: dict[tuple[str, int], list[TrialRow]] = {}
    for trial in sorted(trials, key=lambda trial: trial["number"]):
        name = trial.get("part", "")
        number = trial["group"] if owners[name]["seeds"] > 1 else trial["number"]
        groups.setdefault((name, number), []).append(trial)
    lines = []
    for (name, number), seeds in groups.items():
        part, first = owners[name], seeds[0]
        line = RankedLine(number, first["state"], first["score"], first["metrics"], seeds)
        best = number in fronts[name] or any(seed["number"] == part["best"] for seed in seeds)
        lines.append(
            replace(_config(seeds, part["seeds"]) if part["seeds"] > 1 else line, best=best)
        )
    sign = -1 if sweep["mode"] == "max" else 1

    def place(line: RankedLine) -> tuple[int, float, int]:
        badness = sign * line.score if isinstance(line.score, int | float) else math.inf
        return -1 if line.number in fronts[line.part] else TIERS[line.state], badness, line.number

    return sorted((line for line in lines if line.state != "pending"), key=place)


def _config(seeds: list[TrialRow], wanted: int) -> RankedLine:
    states = {trial["state"] for trial in seeds}
    done = [trial for trial in seeds if trial["state"] == "done"]
    reported = [trial for trial in seeds if "compared" in trial]
    if (whole := done and "pruned" not in states) or not reported:
        level = done if whole else seeds
        found = [trial["score"] for trial in level]
    else:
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
        # A config that was inherited from another number of seeds has its mean in each.
        math.nan if seeds[0].get("inherited") and len(set(scores)) == 1 else margin(scores),
    )


def _summary(values: list[Plain]) -> Plain:
    """The mean of numbers, or else each different value."""
    present = [value for value in values if value is not None]
    if numbers := [float(value) for value in present if type(value) in (int, float)]:
        return statistics.fmean(numbers)
    return ", ".join(dict.fromkeys(map(str, present)))
