"""Writes what a Tuner's controller says into the journal. It does no I/O itself."""

import math
from typing import Any

from ipyray_runtime.protocol.rows import TrialState
from ipyray_runtime.sweeps.loop import failures
from ipyray_runtime.sweeps.loop.search import Search, is_judged_at
from ipyray_runtime.sweeps.search_space.entries import without_addresses
from ipyray_runtime.sweeps.store import retention
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.store.run_state import UNFINISHED, Saved, TrialRecord

_LONGEST = 20_000


class TunerRecorder:
    def __init__(self, writer: JournalWriter) -> None:
        self.run_state = writer.run_state
        self.discard: list[str] = []  # files, once the records have been committed
        self.hopeless = ""  # why the sweep should stop
        self.search = Search(writer) if self.run_state.status.experiment else None
        self._writer = writer
        self._holders = retention.Holders(self.run_state)
        self._by_id = {trial.tune_id: trial for trial in self.run_state.trials}
        self.interrupt("paused", self.run_state.updated)

    def number_of(self, tune_id: str) -> int:
        return self._by_id[tune_id].number

    def began(self, news: dict[str, Any], now: float) -> None:
        note = self._writer.note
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
                self._finish(trial, "stopped", now)
        total = max(news["total"], self.run_state.status.samples if news["ids"] else 0)
        note("sweep", {"experiment": news["experiment"], "samples": total, "extra": len(lost)})

    def changed(self, news: dict[str, Any], now: float) -> None:
        trial = self._by_id.get(news["id"]) or self._admit(news["id"], news["config"])
        if file := news.get("checkpoint"):
            saved = Saved(file=file, reports=trial.reports, values=len(trial.values))
            self.discard.extend([file] if trial.finished else trial.files)
            if not trial.finished:
                self._set(trial, checkpoint=saved)
        if trial.finished:
            return
        if news.get("config", trial.config) != trial.config:
            self._set(trial, config=news["config"])
        if error := news.get("error"):
            # Ray's message for a death names the process and the time.
            cause = "died" if error.startswith("WorkerDied") else without_addresses(error)[:1000]
            traceback = news.get("traceback", "")[-_LONGEST:]
            self._set(trial, error=error[:_LONGEST], traceback=traceback, cause=cause)
        state = news.get("state", trial.state)
        if state not in UNFINISHED:
            self._finish(trial, state, now)
        elif state != trial.state:
            self._move(trial, state, now)

    def reported(self, news: dict[str, Any]) -> None:
        trial = self._by_id[news["id"]]
        if trial.finished or not self.search:
            return
        if news.get("after", math.inf) < trial.reports:
            # The journal rewinds to a checkpoint, and Tune's are not in it until the trial ends.
            scores = len(trial.values) - (trial.reports - news["after"])
            self._set(
                trial, checkpoint=Saved(file="", reports=news["after"], values=max(0, scores))
            )
            self._writer.note("rewind", trial.number)
            self._set(trial, checkpoint=None)
        scores = len(trial.values)
        self._writer.note("report", trial.number, news["metrics"])
        if len(trial.values) > scores and is_judged_at(scores + 1):
            self.search.judge(trial.number, scores + 1, trial.values[-1], may_prune=False)

    def interrupt(self, state: TrialState, now: float) -> None:
        """The controller has ended. `state`: "paused" if its trials can go on, or "stopped"."""
        for trial in self.run_state.trials:
            if state == "stopped" and not trial.finished:
                self._finish(trial, state, now)
            elif trial.state == "running":
                self._move(trial, state, now)

    def stop(self, trial: TrialRecord, now: float) -> None:
        if not trial.finished:
            self._finish(trial, "stopped", now)

    def _admit(self, tune_id: str, config: dict[str, Any]) -> TrialRecord:
        assert self.search
        number = len(self.run_state.configs)
        self._writer.note("config", number, {"draw": number})
        trial = self._by_id[tune_id] = self.run_state.trials[number]
        self._set(trial, tune_id=tune_id, config=config)
        domains = {n: d.domain for n, d in self.run_state.dimensions.items() if n in config}
        raws = {name: domain.encode(config[name]) for name, domain in domains.items()}
        given = {name: raw for name, raw in raws.items() if raw is not None}
        self.search.begin(number, given, {name: domains[name] for name in given})
        return trial

    def _set(self, trial: TrialRecord, **fields: Any) -> None:
        self._writer.note("trial", trial.number, fields)

    def _move(self, trial: TrialRecord, state: TrialState, now: float) -> None:
        seconds = trial.seconds + (max(0.0, now - trial.since) if trial.since else 0.0)
        since = now if state == "running" else None
        self._set(trial, state=state, seconds=seconds, since=since, started=trial.started or since)

    def _finish(self, trial: TrialRecord, state: TrialState, now: float) -> None:
        assert self.search
        if state == "done" and not trial.values:
            state = "failed"
            self._set(trial, **failures.without_metric(trial, self.run_state.manifest))
        elif state in ("done", "pruned") and not math.isfinite(trial.score or 0.0):
            state = "diverged"
        self._move(trial, state, now)
        self.search.finish(trial.number, state, self.run_state.mean(trial.number))
        for loser in self._holders.admit(trial.number):
            self.discard.extend(loser.files)
            self._set(loser, checkpoint=None)
        if state == "failed":
            self.hopeless = self.hopeless or failures.hopeless(self.run_state, trial.number)
