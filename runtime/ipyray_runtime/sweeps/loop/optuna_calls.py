"""The loop's side of `tune.trial()`. Each public method is one that a trial may call."""

import base64
import pickle
from typing import Any

from ipyray_runtime.sweeps.loop.search import Search
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.store.run_state import TrialRecord

_TRIALS_PER_ANSWER = 200
_CONSTRAINT = "constraints:"  # how Optuna begins the key of one


class OptunaCalls:
    def __init__(self, writer: JournalWriter, search: Search) -> None:
        self._run_state = writer.run_state
        self._note = writer.note
        self._search = search

    def should_prune(self, trial: TrialRecord) -> bool:
        if len(trial.values) < self._run_state.manifest.grace:
            return False
        return bool(trial.fate) or self._search.should_prune(self._config(trial))

    def stop(self, trial: TrialRecord) -> None:
        self._note("sweep", {"stop_asked": True})

    def set_user_attr(self, trial: TrialRecord, key: str, value: Any) -> None:
        self._note("attribute", trial.number, key, value)
        self._search.storage.set_trial_user_attr(self._config(trial), key, value)

    def set_system_attr(self, trial: TrialRecord, key: str, value: Any) -> None:
        storage, config = self._search.storage, self._config(trial)
        if key.startswith(_CONSTRAINT):  # A config keeps one only if all its seeds do.
            value = max(value, storage.get_trial_system_attrs(config).get(key, value))
            self._note("trial", trial.number, {"feasible": trial.feasible and value <= 0})
        storage.set_trial_system_attr(config, key, value)

    def set_study_attr(self, trial: TrialRecord, key: str, value: Any) -> None:
        self._search.study.set_user_attr(key, value)

    def study_attrs(self, trial: TrialRecord) -> dict[str, Any]:
        return self._search.study.user_attrs

    def trials(self, trial: TrialRecord, start: int) -> str:
        page = self._search.study.get_trials(deepcopy=False)[start : start + _TRIALS_PER_ANSWER]
        return base64.b64encode(pickle.dumps(page)).decode() if page else ""

    def _config(self, trial: TrialRecord) -> int:
        return trial.number // self._run_state.size
