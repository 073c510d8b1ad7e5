"""Which finished trials keep their checkpoint and `--keep` values."""

import itertools
import math

from ipyray_runtime.sweeps.store import pareto
from ipyray_runtime.sweeps.store.run_state import RunState, Saved, TrialRecord

# So many of the best configs do, and as many of those that were cut short: a sweep that its
# budget stopped may have no others.
CONFIGS_KEPT = 3
# With several objectives, so many configs of the front take the place of the best.
FRONT_KEPT = 20


def bar(run_state: RunState) -> float | None:
    """The score that a trial must beat for its values to be worth sending."""
    best = _best(run_state)
    comparable = run_state.size == 1 and not run_state.manifest.others
    return run_state.mean(best[-1]) if len(best) == CONFIGS_KEPT and comparable else None


def best_checkpoint(run_state: RunState, trial: TrialRecord, new: Saved) -> Saved | None:
    """Under --score best, the one to keep beside the latest, which is the one to go on from."""
    best = trial.best_checkpoint
    if run_state.manifest.score != "best" or not (trial.values and math.isfinite(trial.values[-1])):
        return best
    badness = run_state.badness
    better = not best or badness(trial.values[-1]) < badness(trial.values[best["values"] - 1])
    return new if better else best


def _best(run_state: RunState) -> list[int]:
    """An inherited config has no files here, and takes no place."""
    ranking = run_state.ranking(CONFIGS_KEPT + run_state.inherited)
    return list(itertools.islice((c for c in ranking if c >= run_state.inherited), CONFIGS_KEPT))


class FileRetention:
    """The finished configs that have files."""

    def __init__(self, run_state: RunState) -> None:
        self._run_state = run_state
        configs = {t.number // run_state.size for t in run_state.trials if t.files}
        self._configs = {c for c in configs if all(t.finished for t in run_state.trials_of(c))}

    def admit(self, config: int) -> list[TrialRecord]:
        """A config has finished. Returns the trials that must now give their files up."""
        trials_of = self._run_state.trials_of
        if any(trial.files for trial in trials_of(config)):
            self._configs.add(config)
        if not self._configs:
            return []
        partial = (c for c in self._configs if {t.state for t in trials_of(c)} != {"done"})
        cut_short = sorted(partial, key=self._badness)
        losers = self._configs - {*self._winners(), *cut_short[:CONFIGS_KEPT]}
        self._configs -= losers
        return [trial for c in losers for trial in trials_of(c) if trial.files]

    def forget(self, config: int) -> None:
        """It is no longer finished."""
        self._configs.discard(config)

    def _winners(self) -> list[int]:
        if not self._run_state.manifest.others:
            return _best(self._run_state)
        front = self._run_state.front.points()
        return pareto.spread({c: front[c] for c in front if c in self._configs}, FRONT_KEPT)

    def _badness(self, config: int) -> float:
        mean = self._run_state.mean(config)
        return math.inf if math.isnan(mean) else self._run_state.badness(mean)
