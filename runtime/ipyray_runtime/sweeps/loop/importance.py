"""How much each dimension matters, by Optuna's evaluator, on a thread beside the loop."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor

import optuna
from optuna.trial import FrozenTrial, TrialState

from ipyray_runtime.log import ignored
from ipyray_runtime.sweeps.loop.search import Search
from ipyray_runtime.sweeps.store.run_state import RunState

_FEWEST = 8
_MOST = 300
_PAUSE_SECONDS = 3.0
_thread = ThreadPoolExecutor(1, thread_name_prefix="ipyray-importance")


class Importance:
    def __init__(self, run_state: RunState) -> None:
        self._run_state = run_state
        self._job: Future[dict[str, float]] | None = None
        self._counted = run_state.counts["done"] if run_state.status.importance else 0
        self._next = time.monotonic() + _PAUSE_SECONDS

    def poll(self, search: Search) -> dict[str, float] | None:
        """A new estimate, if one is ready."""
        if self._job and self._job.done():
            job, self._job = self._job, None
            self._next = time.monotonic() + _PAUSE_SECONDS
            return job.result()
        if not self._job and time.monotonic() >= self._next and (trials := self._sample(search)):
            self._job = _thread.submit(_estimate, trials, search.study.direction)
        return None

    def final(self, search: Search) -> dict[str, float] | None:
        if trials := self._sample(search):
            return _estimate(trials, search.study.direction)
        return self._job.result() if self._job else None

    def _sample(self, search: Search) -> list[FrozenTrial]:
        """Evenly from best to worst; none if nothing is new. Optuna never changes these objects."""
        done = self._run_state.counts["done"]
        if done == self._counted or done < _FEWEST or len(self._run_state.dimensions) < 2:
            return []
        self._counted = done
        ranking = self._run_state.ranking()
        sample = map(search.frozen, ranking[:: max(1, math.ceil(len(ranking) / _MOST))])
        return [trial for trial in sample if trial.state == TrialState.COMPLETE]


def _estimate(
    trials: list[FrozenTrial], direction: optuna.study.StudyDirection
) -> dict[str, float]:
    study = optuna.create_study(direction=direction, sampler=optuna.samplers.RandomSampler())
    try:
        study.add_trials(trials)
        found = optuna.importance.get_param_importances(study)
    except (ValueError, ArithmeticError):  # Equal scores, or ranges that it cannot compare.
        ignored()
        return {}
    return {
        name.removesuffix(" (quantile)"): float(share)
        for name, share in found.items()
        if math.isfinite(share)
    }
