"""A run as Optuna's own `Study`, for reading."""

from collections.abc import Iterator
from typing import Any

import optuna
from optuna.storages.journal import BaseJournalBackend, JournalStorage

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps.store import journal
from ipyray_runtime.sweeps.store.runs import SweepRun


class _ReadOnly(BaseJournalBackend):
    def __init__(self, run: SweepRun) -> None:
        self._run = run
        self._offset = 0
        self._count = 0

    def read_logs(self, log_number_from: int) -> Iterator[dict[str, Any]]:
        if log_number_from != self._count:  # A copy of the storage starts over.
            self._offset = self._count = 0
        for line in journal.lines_from(self._run, self._offset):
            self._offset += len(line)
            self._count += 1
            if self._count > log_number_from:
                yield journal.parse(self._run, line)

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        raise IpyrayError(
            "sweep.study is for reading: the sweep's loop is its only writer. "
            "Use sweep.add() or sweep.enqueue(), or optuna.copy_study() for one of your own."
        )


def study_of(run: SweepRun) -> optuna.Study:
    return optuna.load_study(study_name=run.manifest.name, storage=JournalStorage(_ReadOnly(run)))
