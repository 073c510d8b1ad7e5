"""Which finished trials keep their checkpoint and `--keep` values."""

import math

from ipyray_runtime.sweeps.store.run_state import RunState, TrialRecord

# So many of the best configs do, and as many of those that were cut short: a sweep that its
# budget stopped may have no others.
CONFIGS_KEPT = 3


def bar(run_state: RunState) -> float | None:
    """The score that a trial must beat for its values to be worth sending."""
    best = run_state.ranking(CONFIGS_KEPT)
    return run_state.mean(best[-1]) if len(best) == CONFIGS_KEPT and run_state.size == 1 else None


class FileRetention:
    """The finished configs that have files."""

    def __init__(self, run_state: RunState) -> None:
        self._run_state = run_state
        configs = {t.number // run_state.size for t in run_state.trials if t.files}
        self._configs = {c for c in configs if all(t.finished for t in run_state.trials_of(c))}

    def admit(self, config: int) -> list[TrialRecord]:
        """A config has finished. Returns the trials that must now give their files up."""
        run_state, trials_of = self._run_state, self._run_state.trials_of
        if any(trial.files for trial in trials_of(config)):
            self._configs.add(config)
        if not self._configs:
            return []
        partial = (c for c in self._configs if {t.state for t in trials_of(c)} != {"done"})
        cut_short = sorted(partial, key=self._badness)
        losers = self._configs - {*run_state.ranking(CONFIGS_KEPT), *cut_short[:CONFIGS_KEPT]}
        self._configs -= losers
        return [trial for c in losers for trial in trials_of(c) if trial.files]

    def _badness(self, config: int) -> float:
        mean = self._run_state.mean(config)
        return math.inf if math.isnan(mean) else self._run_state.badness(mean)
