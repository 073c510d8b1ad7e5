"""`tune.trial()`: a real `optuna.Trial`, whose sampler, pruner and storage ask the sweep's loop.

None of them holds the running trial, so a cell's `trial` variable can be pickled and brought home.
"""

import base64
import copy
import pickle
from collections.abc import Container
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from ipyray_runtime.engine.private_tune_session import current
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps import metrics
from ipyray_runtime.sweeps.search_space import distributions
from ipyray_runtime.sweeps.trial_spec import DIRECTIONS, TrialSpec


def make(spec: TrialSpec) -> optuna.Trial:
    storage = _Storage(spec.number)
    directions = [StudyDirection[DIRECTIONS[mode].upper()] for mode in spec.objectives.values()]
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # It would announce a new study.
    study_id = storage.create_new_study(directions, spec.sweep)
    optuna.logging.set_verbosity(verbosity)
    study = _Study(spec.sweep, storage, _Sampler(), _Pruner())
    return optuna.Trial(study, InMemoryStorage.create_new_trial(storage, study_id))


def _running() -> Any:
    if not hasattr(trial := current(), "call_optuna"):
        raise IpyrayError("this Optuna trial works only while its trial runs, in its own process")
    return trial


def _choose(name: str, distribution: BaseDistribution) -> Any:
    # Never offered ahead: a sampler's draws depend on the order in which they are asked for.
    return _running().choices.choose(name, distributions.domain_of(distribution), certain=False)


class _Sampler(optuna.samplers.BaseSampler):
    def infer_relative_search_space(self, study: Any, trial: Any) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Any, trial: Any, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return _choose(param_name, param_distribution)


class _Pruner(optuna.pruners.BasePruner):
    def prune(self, study: Any, trial: Any) -> bool:
        return bool(_running().call_optuna("should_prune"))


class _Study(optuna.Study):
    def stop(self) -> None:
        _running().call_optuna("stop")


class _Storage(InMemoryStorage):
    """Holds the one trial, and reads the others from the loop."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self._number = number

    def get_trial(self, trial_id: int) -> FrozenTrial:
        trial = copy.copy(super().get_trial(trial_id))
        trial.number = self._number
        return trial

    def set_trial_param(
        self, trial_id: int, param_name: str, param_value_internal: float, distribution: Any
    ) -> None:
        _choose(param_name, distribution)  # No sampler is asked about a range of one value.
        super().set_trial_param(trial_id, param_name, param_value_internal, distribution)

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        trial = _running()
        trial.report({trial.spec.metric: intermediate_value}, step=step)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        _running().call_optuna("set_user_attr", str(key), metrics.attribute(value))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_system_attr(trial_id, key, value)
        _running().call_optuna("set_system_attr", key, value)

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        _running().call_optuna("set_study_attr", str(key), metrics.attribute(value))

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return dict(_running().call_optuna("study_attrs") or {})

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        trials: list[FrozenTrial] = []
        while page := _running().call_optuna("trials", len(trials)):
            trials += pickle.loads(base64.b64decode(page))
        return [trial for trial in trials if states is None or trial.state in states]

    def get_best_trial(self, study_id: int) -> FrozenTrial:
        return BaseStorage.get_best_trial(self, study_id)

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        raise IpyrayError("a trial cannot add trials: use sweep.enqueue() or sweep.add()")
