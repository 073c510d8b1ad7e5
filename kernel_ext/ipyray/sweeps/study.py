"""A run as Optuna's own `Study`, for reading."""

import math
import statistics
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import TrialState

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps.store import journal, seeds
from ipyray_runtime.sweeps.store.runs import SweepRun
from ipyray_runtime.sweeps.store.study_storage import Retries, RunStorage


class _ReadOnly(BaseJournalBackend):
    def __init__(self, run: SweepRun) -> None:
        self._run = run
        self.reader = journal.JournalReader(run)
        self._offset = 0
        self._count = 0
        self._retries = Retries(self.reader.catch_up())

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        if log_number_from != self._count:  # A copy of the storage starts over.
            self._offset = self._count = 0
            self._retries = Retries(self.reader.catch_up())
        for line in journal.lines_from(self._run, self._offset):
            self._offset += len(line)
            self._count += 1
            log = self._retries.applied(journal.parse(self._run, line))
            if self._count > log_number_from:
                yield self._at_one_step(log)

    def _at_one_step(self, log: dict[str, Any]) -> dict[str, Any]:
        """A pruned config's value is the mean of its seeds at the last step that all reached."""
        manifest = self._run.manifest
        if log.get("state") != TrialState.PRUNED or not manifest.seeds or manifest.others:
            return log
        trials = self.reader.catch_up().trials_of(log.get("trial_id", -1))
        scores = seeds.at_common_step([trial.values for trial in trials])
        finite = scores and all(map(math.isfinite, scores))
        return log | {"values": [statistics.fmean(scores)]} if finite else log

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        raise IpyrayError(
            "sweep.study is for reading: the sweep's loop is its only writer. "
            "Use sweep.add() or sweep.enqueue(), or optuna.copy_study() for one of your own."
        )


def study_of(run: SweepRun) -> optuna.Study:
    backend = _ReadOnly(run)
    storage = RunStorage(backend, backend.reader.catch_up(), for_sampler=False)
    return optuna.load_study(study_name=run.manifest.name, storage=storage)
