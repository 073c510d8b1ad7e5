"""The private parts of Ray Tune's Tuner and controller that `--tuner` uses.

Only a process that exists to run one Tuner imports this, so what it replaces stays replaced.
"""

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, cast

from ray import tune
from ray.train import constants
from ray.tune import ResumeConfig, Tuner, utils
from ray.tune.execution.experiment_state import _find_newest_experiment_checkpoint
from ray.tune.execution.tune_controller import TuneController

_fit = Tuner.fit


class TunerParts(NamedTuple):
    param_space: dict[str, Any]
    tune_config: Any
    run_config: Any


def parts_of(tuner: Any) -> TunerParts | None:
    """The objects that `fit` will read; None for a Tuner that has been pickled."""
    inner = tuner._local_tuner
    if getattr(inner, "_converted_trainable", None) is None:
        return None
    inner._param_space = dict(inner._param_space or {})
    return TunerParts(inner._param_space, inner._tune_config, inner._run_config)


def store_by_default_in(folder: Path) -> None:
    constants.DEFAULT_STORAGE_PATH = str(folder)


def continue_if_saved(tuner: Any) -> None:
    """As `Tuner.restore`, but with the scheduler, searcher and callbacks that the cell made."""
    inner = tuner._local_tuner
    config = inner._run_config
    path = f"{str(config.storage_path).rstrip('/')}/{config.name}"
    if _find_newest_experiment_checkpoint(path, fs=config.storage_filesystem):
        inner._is_restored, inner._resume_config = True, ResumeConfig()
        inner._tuner_kwargs["log_to_file"] = config.log_to_file


class Controls:
    """One running controller."""

    def __init__(self, controller: Any) -> None:
        self.errors: dict[str, BaseException] = {}
        self._controller = controller
        self._dismissed: set[str] = set()
        scheduler = self._scheduler = controller._scheduler_alg
        decide = scheduler.on_trial_result

        def on_trial_result(wrapped: Any, trial: Any, result: Any) -> Any:
            decision = decide(wrapped, trial, result)
            if decision == scheduler.STOP:
                self._dismissed.add(trial.trial_id)
            return decision

        scheduler.on_trial_result = on_trial_result

    @property
    def trials(self) -> list[Any]:
        """In the order in which they were added."""
        trials: list[Any] = self._controller.get_trials()
        return trials

    @property
    def total(self) -> int:
        return int(self._controller._search_alg.total_samples)

    def stop(self, trial: Any) -> None:
        self._controller.stop_trial(trial)

    def snapshot(self) -> None:
        self._controller.checkpoint(force=True, wait=True)

    def error_of(self, trial: Any) -> BaseException | None:
        return self.errors.pop(trial.trial_id, None)

    def was_cut_short(self, trial: Any) -> bool:
        """Whether the scheduler ended it before `max_t`, at which it ends them all."""
        if trial.trial_id not in self._dismissed and trial.status == "RUNNING":
            return False
        scheduler = self._scheduler
        most = getattr(scheduler, "_max_t", None) or getattr(scheduler, "_max_t_attr", None)
        reached = trial.last_result.get(getattr(scheduler, "_time_attr", ""), 0)
        return most is None or bool(reached < most)


class ControllerWatcher(tune.Callback):  # type: ignore[misc]
    """A callback that is also given the controller, and is called after each of its steps."""

    def began(self, controls: Controls) -> None: ...

    def stepped(self) -> None: ...


def replace_fit(replacement: Callable[[Any], Any]) -> ModuleType:
    """Existing code ends in `results = tuner.fit()`. Returns the `ray.tune` that it is to use."""
    Tuner.fit = replacement
    return cast(ModuleType, tune)


def fit(tuner: Any, watcher: ControllerWatcher) -> Any:
    controls: Controls | None = None

    class Watched(TuneController):  # type: ignore[misc]
        def setup_experiments(self, *args: Any, **kwargs: Any) -> None:
            super().setup_experiments(*args, **kwargs)
            nonlocal controls
            watcher.began(controls := Controls(self))
            watcher.stepped()

        def step(self) -> None:
            super().step()
            watcher.stepped()

        def _schedule_trial_stop(self, trial: Any, exception: Any = None) -> None:
            if exception and controls:
                controls.errors[trial.trial_id] = exception
            super()._schedule_trial_stop(trial, exception)

    # Tune names its staging folder by the second and the experiment, which two Tuners can share.
    date = utils.date_str
    utils.date_str = lambda: f"{date()}-{os.getpid()}"
    vars(importlib.import_module("ray.tune.tune"))["TuneController"] = Watched
    return _fit(tuner)
