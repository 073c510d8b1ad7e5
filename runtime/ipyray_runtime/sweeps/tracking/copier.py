"""Brings a tracker up to date with a run, so that it has each trial's values once.

No tracker can take values back. So its run for a trial is removed and written anew when the trial
has gone back to a checkpoint, and when a failure leaves it in doubt what has arrived.
"""

import hashlib
import json
import os
import secrets
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock, Timeout

from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps import tracking
from ipyray_runtime.sweeps.search_space import entries, nested
from ipyray_runtime.sweeps.store.run_state import RunState, TrialRecord
from ipyray_runtime.sweeps.store.runs import SweepRun
from ipyray_runtime.sweeps.tracking import TrackedTrial, TrackerClient, TrialWriter


@dataclass
class _Open:
    writer: TrialWriter
    rewinds: int
    reports: int = 0
    config: dict[str, Any] = field(default_factory=dict)


class Copier:
    """Its ledger gets `[trial, key, None]` before a run is made, and a line with a mark after."""

    def __init__(self, run: SweepRun, tool: str, tracker: TrackerClient) -> None:
        digest = hashlib.blake2b(tracker.destination.encode(), digest_size=6).hexdigest()
        self._ledger = tracking.folder_of(run) / f"{tool}-{digest}.jsonl"
        self._lock = FileLock(self._ledger.with_suffix(".lock"))
        self._tracker = tracker
        self._written: dict[int, tuple[str, list[Any] | None]] = {}
        self._open: dict[int, _Open] = {}

    def copy(self, run_state: RunState, *, live: bool) -> bool:
        """Returns whether every trial that has ended is there. `live`: others are sent too."""
        if not self._lock.is_locked:
            with suppress(Timeout):  # Another process is at it, and this one only looks on.
                self._lock.acquire(blocking=False)
            self._read_ledger()
        own = run_state.trials[run_state.inherited * run_state.size :]
        for trial in own if self._lock.is_locked else ():
            wanted = trial.finished or trial.number in self._open or (live and trial.reports)
            if wanted and not self._is_there(trial):
                self._copy(trial, run_state, live)
        return all(self._is_there(trial) for trial in own if trial.finished)

    def _is_there(self, trial: TrialRecord) -> bool:
        return self._written.get(trial.number, ("", None))[1] == _mark(trial)

    def _copy(self, trial: TrialRecord, run_state: RunState, live: bool) -> None:
        # Taken out first, so that a run whose writer raises is not trusted again.
        opened = self._open.pop(trial.number, None)
        if opened and any(left < opened.reports for left in trial.rewinds[opened.rewinds :]):
            opened.writer.close("paused", None)
            opened = None
        opened = opened or self._begin(trial)
        if (config := _config(trial, run_state)) != opened.config:
            opened.writer.configure(config)
        if news := trial.history[opened.reports :]:
            opened.writer.log(dict(enumerate(news, opened.reports + 1)))
        if live and not trial.finished:
            self._open[trial.number] = _Open(
                opened.writer, len(trial.rewinds), trial.reports, config
            )
            return
        opened.writer.close(trial.state if trial.finished else "paused", trial.score)
        self._write(trial.number, self._written[trial.number][0], _mark(trial))

    def _begin(self, trial: TrialRecord) -> _Open:
        if trial.number in self._written:
            key = self._written[trial.number][0]
            self._tracker.remove(TrackedTrial(key, trial.number, trial.started))
        key = secrets.token_hex(8)
        self._write(trial.number, key, None)
        writer = self._tracker.open(TrackedTrial(key, trial.number, trial.started))
        return _Open(writer, len(trial.rewinds))

    def _write(self, number: int, key: str, mark: list[Any] | None) -> None:
        with self._ledger.open("a") as file:
            # The leading newline keeps a line that a crash cut short from spoiling this one.
            file.write(f"\n{json.dumps([number, key, mark])}\n")
            file.flush()
            os.fsync(file.fileno())
        self._written[number] = key, mark

    def _read_ledger(self) -> None:
        for line in self._ledger.read_text().split("\n") if self._ledger.exists() else ():
            if line.endswith(("null]", "]]")):
                number, key, mark = json.loads(line)
                self._written[number] = key, mark


def _mark(trial: TrialRecord) -> list[Any]:
    return [trial.state, trial.reports, len(trial.rewinds)]


def _config(trial: TrialRecord, run_state: RunState) -> dict[str, Any]:
    found = run_state.manifest.constants | nested.drawn_entries(trial.config)
    seed = {"seed": trial.number % run_state.size} if run_state.manifest.seeds else {}
    return seed | {name: entries.shown(entry) for name, entry in found.items()}
