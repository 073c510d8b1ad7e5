"""Writes what a Tuner's controller says into the journal. It does no I/O itself."""

import math
import time
from typing import Any, NoReturn

from optuna import TrialPruned

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol.rows import TrialState
from ipyray_runtime.sweeps.loop import failures
from ipyray_runtime.sweeps.loop.failures import TrialOutcome
from ipyray_runtime.sweeps.loop.recorder import RunRecorder
from ipyray_runtime.sweeps.loop.search import Search, is_judged_at
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.store.run_state import UNFINISHED, Saved, SweepState, TrialRecord
from ipyray_runtime.sweeps.trial_spec import variables_named


class TunerRecorder(RunRecorder):
    def __init__(self, writer: JournalWriter) -> None:
        super().__init__(writer, Search(writer) if writer.run_state.status.experiment else None)
        self.by_id = {trial.tune_id: trial for trial in self.run_state.trials}
        self.to_stop: list[str] = []  # Tune's ids, for the controller
        self._writer = writer
        self._has_controller = False
        self._resume_later = False  # It was resumed while it was pausing.

    def configure(self, settings: dict[str, Any]) -> None:
        taken = {"owner", "placement", "track"} & settings.keys()
        self._note("sweep", {key: settings[key] for key in taken})
        # Tune's trials run in processes of its own, where nothing watches what they read.
        self.note_variables(variables_named(self.run_state.manifest.source))

    def add(self, count: int) -> None:
        self._refuse(
            "add trials: it fixes their number at the start. "
            "Raise TuneConfig(num_samples=...) for a new run"
        )

    def enqueue(self, fixed: dict[str, Any]) -> int:
        self._refuse(
            "enqueue trials: its searcher chooses every config. "
            "Give the searcher points_to_evaluate=[...]"
        )

    def retry(self) -> None:
        self._refuse("retry trials afterwards. Set FailureConfig(max_failures=...) for a new run")

    def stop_trial(self, trial: TrialRecord) -> None:
        if not trial.finished:
            self._move(trial, "stopped", time.time())
        self.to_stop.append(trial.tune_id)

    def resume(self) -> None:
        if self.goal not in ("running", "done"):
            self._resume_later = self._has_controller
            if not self._has_controller:
                super().resume()

    def halt(self, goal: SweepState, detail: str = "", error: IpyrayError | None = None) -> bool:
        self._resume_later &= error is not None
        return super().halt(goal, detail, error)

    def settle(self, now: float) -> bool:
        """No controller runs. Returns whether one is to be started."""
        self._has_controller = False
        can_go_on = self.goal in ("paused", "running")
        for trial in self.run_state.trials:
            if trial.state == "running" or not (can_go_on or trial.finished):
                self._move(trial, "paused" if can_go_on else "stopped", now)
        if self._resume_later:
            self.resume()
        if self.run_state.status.state != self.goal:
            drawn = (
                {"samples": len(self.run_state.trials), "extra": 0} if self.goal == "done" else {}
            )
            self._note("sweep", {"state": self.goal, **drawn})
        self._has_controller = self.goal == "running"
        return self._has_controller

    def began(self, news: dict[str, Any], now: float) -> None:
        note = self._note
        if self.search is None:
            note("goal", {"metric": news["metric"], "mode": news["mode"]})
            self.search = Search(self._writer)
        for name, domain in news["dimensions"].items():
            if name not in self.run_state.dimensions:
                note("dimension", name, {"domain": domain, "certain": True})
        # Tune saves its state now and then. What it drew after that it draws anew.
        ids = set(news["ids"])
        lost = [t for t in self.run_state.trials if t.tune_id not in ids]
        for trial in lost:
            if not trial.finished:
                self._set(trial, notes=["Ray Tune was cut off before it had saved this trial."])
                self._move(trial, "stopped", now)
        total = max(news["total"], self.run_state.status.samples if news["ids"] else 0)
        note("sweep", {"experiment": news["experiment"], "samples": total, "extra": len(lost)})

    def changed(self, news: dict[str, Any], failure: TrialOutcome | None, now: float) -> None:
        trial = self.by_id.get(news["id"]) or self._admit(news["id"], news["config"])
        if file := news.get("checkpoint"):
            saved = Saved(file=file, reports=trial.reports, values=len(trial.values))
            self.to_discard.extend([file] if trial.finished else trial.files)
            if not trial.finished:
                self._set(trial, checkpoint=saved)
        if trial.finished:
            return
        if news.get("config", trial.config) != trial.config:
            self._set(trial, config=news["config"])
        if failure and failure.error_class == TrialPruned.__name__:
            news = news | {"state": "pruned"}
        elif failure:
            self._set(trial, **failures.described(failure))
        if news.get("state", trial.state) != trial.state:
            self._move(trial, news["state"], now)

    def reported(self, news: dict[str, Any]) -> None:
        trial = self.by_id[news["id"]]
        if trial.finished or not self.search:
            return
        if news.get("after", math.inf) < trial.reports:
            # The journal rewinds to a checkpoint, and Tune's are not in it until the trial ends.
            scores = len(trial.values) - (trial.reports - news["after"])
            saved = Saved(file="", reports=news["after"], values=max(0, scores))
            self._set(trial, checkpoint=saved)
            self._note("rewind", trial.number)
            self._set(trial, checkpoint=None)
        scores = len(trial.values)
        self._note("report", trial.number, news["metrics"])
        if len(trial.values) > scores and is_judged_at(scores + 1):
            self.search.judge(trial.number, scores + 1, trial.values[-1], may_prune=False)

    def _refuse(self, what: str) -> NoReturn:
        name = self.run_state.manifest.name
        raise IpyrayError(f"sweep `{name}` is run by Ray Tune, which cannot {what}.")

    def _admit(self, tune_id: str, config: dict[str, Any]) -> TrialRecord:
        assert self.search
        number = len(self.run_state.configs)
        self._note("config", number, {"draw": number})
        trial = self.by_id[tune_id] = self.run_state.trials[number]
        self._set(trial, tune_id=tune_id, config=config)
        domains = {n: d.domain for n, d in self.run_state.dimensions.items() if n in config}
        raws = {name: domain.encode(config[name]) for name, domain in domains.items()}
        given = {name: raw for name, raw in raws.items() if raw is not None}
        self.search.begin(number, given, {name: domains[name] for name in given})
        return trial

    def _move(self, trial: TrialRecord, state: TrialState, now: float) -> None:
        since = now if state == "running" else None
        self._set(trial, seconds=trial.seconds_at(now), since=since, started=trial.started or since)
        if state in UNFINISHED:
            self._set(trial, state=state)
        else:
            self._finish(trial, state)
