"""Optuna's storage over a run's journal. The gateway does not import this.

A run learns its ranges from its trials, and Optuna cannot add to a trial that has ended. So the
journal has an inherited trial without parameters, and it is given them here as it is read.
"""

import copy
from collections.abc import Container
from typing import Any

from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from ipyray_runtime.sweeps.search_space import distributions
from ipyray_runtime.sweeps.store.run_state import RunState

_SET_STATE = 6  # an operation of Optuna's journal


class Retries:
    """Optuna cannot reopen a trial, so the endings that `retry()` has undone are not read."""

    def __init__(self, run_state: RunState) -> None:
        configs = enumerate(run_state.configs)
        self._left = {number: config.retries for number, config in configs if config.retries}

    def applied(self, log: dict[str, Any]) -> dict[str, Any]:
        """Give it each line of the journal in turn."""
        if log["op_code"] != _SET_STATE or not self._left.get(log["trial_id"]):
            return log
        self._left[log["trial_id"]] -= 1
        return log | {"state": TrialState.RUNNING}


class RunStorage(JournalStorage):
    """`for_sampler`: an inherited trial outside the ranges counts as failed, so it is ignored."""

    def __init__(self, backend: BaseJournalBackend, state: RunState, *, for_sampler: bool) -> None:
        super().__init__(backend)
        self.for_pruner = False  # which compares no trial with a failed or an inherited one
        self._run_state = state
        self._for_sampler = for_sampler
        self._inherited: list[FrozenTrial] = []
        self._made_for = (0, 0)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        count = self._run_state.inherited
        if not (count or self.for_pruner):
            return super().get_all_trials(study_id, deepcopy, states)
        trials = super().get_all_trials(study_id, deepcopy=False)
        if self.for_pruner:
            trials = [trial for trial in trials[count:] if trial.state != TrialState.FAIL]
        else:
            if self._made_for != (known := (count, len(self._run_state.dimensions))):
                self._made_for, self._inherited = known, self._with_params(trials[:count])
            trials = self._inherited + trials[count:]
        trials = [trial for trial in trials if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def _with_params(self, inherited: list[FrozenTrial]) -> list[FrozenTrial]:
        made = copy.deepcopy(inherited)
        for name, dimension in self._run_state.dimensions.items():
            domain = dimension.domain
            param = distributions.param_name(name, domain, domain)
            distribution = distributions.of(domain)
            for trial in made:
                config = self._run_state.trials_of(trial.number)[0].config
                if name not in config:
                    continue
                if (raw := domain.encode_described(config[name])) is not None:
                    trial.params[param] = distribution.to_external_repr(raw)
                    trial.distributions[param] = distribution
                elif self._for_sampler and dimension.certain:
                    trial.state, trial.values = TrialState.FAIL, None
        return made
