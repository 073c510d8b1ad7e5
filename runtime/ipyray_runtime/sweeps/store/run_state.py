"""What is known of one run, as the sum of its records. The loop and every reader share it.

A record is a JSON list that starts with its kind:

    ["sweep", fields]               ["dimension", name, fields]     ["config", number, fields]
    ["trial", number, fields]       ["report", number, metrics]     ["rewind", number]
    ["range", config, name, domain]   ["attribute", number, key, value]
    ["retry", config]

With `--seeds N` a config has N trials, and otherwise one, with the config's own number.
Inherited configs come first.
"""

import bisect
import collections
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

from ipyray_runtime.protocol.rows import TrialState
from ipyray_runtime.sweeps.search_space.domains import Domain
from ipyray_runtime.sweeps.search_space.entries import Entry
from ipyray_runtime.sweeps.store import pareto, seeds
from ipyray_runtime.sweeps.store.runs import Manifest
from ipyray_runtime.sweeps.trial_spec import TrialSpec, config_seed

Record = list[Any]
SweepState = Literal["running", "paused", "done", "stopped", "failed"]
UNFINISHED: tuple[TrialState, ...] = ("pending", "running", "paused")


class Saved(TypedDict):
    """A checkpoint's file, and how many reports and scores the trial had made by then."""

    file: str
    reports: int
    values: int


@dataclass(slots=True)
class TrialRecord:
    number: int
    state: TrialState = "pending"
    config: dict[str, Entry] = field(default_factory=dict)
    started: float | None = None  # of its first attempt
    since: float | None = None  # when the attempt that is running now began
    seconds: float = 0.0  # of the attempts that have ended
    fate: TrialState | None = None  # the state that it has been told to end in
    tune_id: str = ""  # Ray Tune's name for it, under --tuner
    failures: int = 0
    error: str = ""
    traceback: str = ""
    cause: str = ""  # equal for trials that failed in the same way
    notes: list[str] = field(default_factory=list)
    checkpoint: Saved | None = None
    best_checkpoint: Saved | None = None  # under --score best, until the trial has ended
    # The file of each variable. A file that several have holds a dict of their linked values.
    kept: dict[str, str] = field(default_factory=dict)
    keeps_links: bool = False  # Release 0.1.0 stored each value apart.
    reports: int = 0
    values: list[float] = field(default_factory=list)  # of the sweep's metric
    metrics: dict[str, Any] = field(default_factory=dict)  # the latest of each
    history: list[dict[str, Any]] = field(default_factory=list)
    scored_at: int = -1  # the score's place in `values`
    rewinds: list[int] = field(default_factory=list)  # how many reports each one left
    user_attrs: dict[str, Any] = field(default_factory=dict)
    feasible: bool = True  # It has broken no constraint.
    inherited: bool = False
    origin: tuple[str, int] | None = None  # the run and the trial, if a sweep ran it

    @property
    def finished(self) -> bool:
        return self.state not in UNFINISHED

    @property
    def explanation(self) -> str:
        """The traceback, followed by the error if that says more, as of a death behind it."""
        message = self.error.partition(": ")[2] or self.error
        repeats = message.strip() in self.traceback
        return self.traceback if repeats else f"{self.traceback}\n{self.error}".lstrip("\n")

    def seconds_at(self, now: float) -> float:
        return self.seconds + (max(0.0, now - self.since) if self.since else 0.0)

    @property
    def score(self) -> float | None:
        return self.values[self.scored_at] if self.values else None

    @property
    def files(self) -> list[str]:
        return [*self.kept.values(), *self.checkpoint_files]

    @property
    def checkpoint_files(self) -> set[str]:
        return {saved["file"] for saved in (self.checkpoint, self.best_checkpoint) if saved}


@dataclass(slots=True)
class ConfigRecord:
    draw: int | None  # its place in the search; None if it was given by hand, or inherited
    fixed: dict[str, Entry] = field(default_factory=dict)
    inherited_seeds: int = 0  # how many scores stand behind an inherited config
    retries: int = 0  # how often it was taken up again after it had ended
    ranges: dict[str, Domain] = field(default_factory=dict)  # unlike their dimensions' first


@dataclass(slots=True)
class DimensionRecord:
    domain: Domain
    certain: bool  # every trial so far has had it, with the same range


@dataclass(slots=True)
class Status:
    """What can change in a run's life. `fault` is an error's class name and its message."""

    state: SweepState = "paused"
    detail: str = ""
    fault: list[str] | None = None
    samples: int = 1
    extra: int = 0
    unlimited: bool = False
    unique: bool = False
    stop_asked: bool = False  # by a trial, with `study.stop()`
    patience: int | None = None
    unimproved: int = 0  # configs that have ended since the last that was better than all before
    concurrency: int | None = None
    budget: float | None = None
    spent: float = 0.0
    retries: int | None = None
    keep: list[str] = field(default_factory=list)
    track: dict[str, str] = field(default_factory=dict)  # each tracker's place, or ""
    run_options: dict[str, Any] = field(default_factory=dict)  # for a replay on the cluster
    placement: str = ""  # a digest of the options that only a new job can change
    bundles: list[dict[str, float]] = field(default_factory=list)
    refusal: str = ""  # why bundles that a trial asked for do not fit, in its own words
    experiment: str = ""  # Ray Tune's name for the run, under --tuner
    importance: dict[str, float] = field(default_factory=dict)
    owner: dict[str, Any] = field(default_factory=dict)
    forgiven: bool = False  # resumed by hand after its first trials had failed
    # Digests of the variables that the notebook had set for the job; None if that is unknown.
    environment: dict[str, str] | None = None
    variables_read: list[str] = field(default_factory=list)  # by any trial, set or not


class RunState:
    def __init__(self, manifest: Manifest, *, history: bool = False) -> None:
        self.manifest = manifest
        self.size = manifest.seeds or 1
        self.status = Status()
        self.dimensions: dict[str, DimensionRecord] = {}
        self.configs: list[ConfigRecord] = []
        self.trials: list[TrialRecord] = []
        self.counts: collections.Counter[TrialState] = collections.Counter()
        self.metric_names: dict[str, None] = {}
        self.drawn = 0
        self.inherited = 0  # configs
        self.inherited_done = 0  # trials
        self.front = pareto.Front()
        self.updated = manifest.created
        self._history = history
        self._ranked: list[tuple[float, int]] = []

    def apply(self, record: Record) -> None:
        match record:
            case ["report", number, metrics]:
                self._report(self.trials[number], metrics)
            case ["trial", number, fields]:
                self._change(self.trials[number], fields)
            case ["config", number, fields]:
                self.configs.append(ConfigRecord(**fields))
                self.drawn += fields["draw"] is not None
                self.inherited += "inherited_seeds" in fields
                self.trials.extend(TrialRecord(number * self.size + i) for i in range(self.size))
                self.counts["pending"] += self.size
            case ["rewind", number]:
                self._rewind(self.trials[number])
            case ["dimension", name, fields]:
                domain = Domain.from_description(fields["domain"])
                self.dimensions[name] = DimensionRecord(domain, fields["certain"])
            case ["range", config, name, domain]:
                self.configs[config].ranges[name] = Domain.from_description(domain)
            case ["attribute", number, key, value]:
                self.trials[number].user_attrs[key] = value
            case ["retry", config]:
                self.configs[config].retries += 1
            case ["goal", fields]:  # A Tuner's metric and mode are known once its cell has run.
                self.manifest = replace(self.manifest, **fields)
            case ["sweep", fields]:
                for key, value in fields.items():
                    setattr(self.status, key, value)

    def trials_of(self, config: int) -> list[TrialRecord]:
        return self.trials[config * self.size : (config + 1) * self.size]

    def grid(self) -> dict[str, int]:
        return {
            name: len(dimension.domain.choices)
            for name, dimension in self.dimensions.items()
            if dimension.domain.kind == "grid"
        }

    @property
    def undrawn(self) -> int:
        wanted = self.status.samples * math.prod(self.grid().values()) + self.status.extra
        return max(0, wanted - self.drawn)

    @property
    def total(self) -> int:
        return len(self.trials) + self.undrawn * self.size

    @property
    def ended(self) -> int:
        return len(self.trials) - sum(self.counts[state] for state in UNFINISHED)

    @property
    def any_done(self) -> bool:
        """Of the run's own trials."""
        return self.counts["done"] > self.inherited_done

    def trial_spec(self, number: int) -> TrialSpec:
        """What every attempt at a trial is told, and its replay too."""
        manifest, (config, seed) = self.manifest, divmod(number, self.size)
        return TrialSpec(
            sweep=manifest.name,
            number=number,
            metric=manifest.metric,
            mode=manifest.mode,
            config_seed=config_seed(manifest.seed, config, self.configs[config].draw),
            seed=seed if manifest.seeds else None,
            others=dict(manifest.others),
            scores_best=manifest.score == "best",
            stop=manifest.stop,
            variables_read=self.status.variables_read,
        )

    def badness(self, score: float) -> float:
        return score if self.manifest.mode == "min" else -score

    def score_of(self, values: list[float]) -> float | None:
        trial = TrialRecord(0, values=values)
        self._score(trial, range(len(values)))
        return trial.score

    def scores(self, trial: TrialRecord) -> list[float | None]:
        """One for each objective."""
        return [trial.score, *map(trial.metrics.get, self.manifest.others)]

    def ranking(self, most: int | None = None) -> list[int]:
        """The configs whose every trial is done and feasible, best mean first."""
        return [config for _, config in self._ranked[:most]]

    def mean(self, config: int) -> float:
        trials = self.trials_of(config)
        scores = [t.score for t in trials if t.score is not None]
        if self.manifest.score == "last" and any(t.state == "pruned" for t in trials):
            scores = seeds.at_common_step([t.values for t in trials])
        finite = scores and all(map(math.isfinite, scores))
        return statistics.fmean(scores) if finite else math.nan

    def means(self, config: int) -> list[float]:
        """One for each objective. Those after the first are NaN unless every seed is done."""
        done = [t.metrics if t.state == "done" else {} for t in self.trials_of(config)]
        others = ([each.get(name, math.nan) for each in done] for name in self.manifest.others)
        return [self.mean(config), *map(statistics.fmean, others)]

    def best(self) -> TrialRecord | None:
        """There is none with several objectives: see `front`."""
        if not self._ranked or self.manifest.others:
            return None
        seeds = self.trials_of(self._ranked[0][1])
        return min(seeds, key=lambda t: self.badness(t.values[t.scored_at]))

    def _report(self, trial: TrialRecord, metrics: dict[str, Any]) -> None:
        trial.reports += 1
        trial.metrics.update(metrics)
        self.metric_names.update(dict.fromkeys(metrics))
        if metrics.get(self.manifest.metric) is not None:
            trial.values.append(float(metrics[self.manifest.metric]))
            self._score(trial, [max(0, trial.scored_at), len(trial.values) - 1])
        if self._history:
            trial.history.append(metrics)

    def _change(self, trial: TrialRecord, fields: dict[str, Any]) -> None:
        before = trial.state
        for key, value in fields.items():
            setattr(trial, key, value)
        if "values" in fields:  # An inherited trial comes whole.
            self.metric_names.update(dict.fromkeys(trial.metrics))
            self._score(trial, range(len(trial.values)))
            self.inherited_done += trial.state == "done"
        if trial.state == before:
            return
        self.counts[before] -= 1
        self.counts[trial.state] += 1
        config = trial.number // self.size
        if before in UNFINISHED and all(sibling.finished for sibling in self.trials_of(config)):
            improved = self._rank(config) or trial.inherited
            self.status.unimproved = 0 if improved else self.status.unimproved + 1

    def _rank(self, config: int) -> bool:
        """Returns whether a config that has ended is better than all before it."""
        if any(trial.state != "done" or not trial.feasible for trial in self.trials_of(config)):
            return False
        means = zip(self.means(config), self.manifest.objectives.values(), strict=True)
        point = tuple(mean if mode == "min" else -mean for mean, mode in means)
        bisect.insort(self._ranked, (point[0], config))
        return self.front.add(config, point)

    def _score(self, trial: TrialRecord, places: Sequence[int]) -> None:
        """Under --score best, by the best finite one of these values, and the first of equals."""
        if self.manifest.score == "best":
            finite = [place for place in places if math.isfinite(trial.values[place])]
            trial.scored_at = min(finite, key=lambda at: self.badness(trial.values[at]), default=-1)

    def _rewind(self, trial: TrialRecord) -> None:
        """Forget what a trial reported after its checkpoint: it is about to do so again."""
        saved = trial.checkpoint or Saved(file="", reports=0, values=0)
        trial.reports = saved["reports"]
        trial.rewinds.append(trial.reports)
        del trial.values[saved["values"] :], trial.history[saved["reports"] :]
        self._score(trial, range(len(trial.values)))
        if self._history or not trial.reports:
            trial.metrics = {key: value for row in trial.history for key, value in row.items()}
        if trial.values:
            trial.metrics[self.manifest.metric] = trial.values[-1]
