"""Which finished trials keep their checkpoint and `--keep` values."""

import math

from ipyray_runtime.sweeps.ledger import Ledger, TrialRecord

# So many of the best configs do, and as many of those that were cut short: a sweep that its
# budget stopped may have no others.
CONFIGS_KEPT = 3


def bar(ledger: Ledger) -> float | None:
    """The score that a trial must beat for its values to be worth sending."""
    best = ledger.ranking(CONFIGS_KEPT)
    return ledger.mean(best[-1]) if len(best) == CONFIGS_KEPT and ledger.size == 1 else None


class Holders:
    """The finished configs that have files."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._configs = {t.number // ledger.size for t in ledger.trials if t.files}
        self._configs = {c for c in self._configs if all(t.finished for t in ledger.trials_of(c))}

    def admit(self, config: int) -> list[TrialRecord]:
        """A config has finished. Returns the trials that must now give their files up."""
        ledger = self._ledger
        if any(trial.files for trial in ledger.trials_of(config)):
            self._configs.add(config)
        if not self._configs:
            return []
        cut_short = [
            c for c in self._configs if any(t.state != "done" for t in ledger.trials_of(c))
        ]
        cut_short.sort(key=self._badness)
        losers = self._configs - {*ledger.ranking(CONFIGS_KEPT), *cut_short[:CONFIGS_KEPT]}
        self._configs -= losers
        return [trial for c in losers for trial in ledger.trials_of(c) if trial.files]

    def _badness(self, config: int) -> float:
        mean = self._ledger.mean(config)
        return math.inf if math.isnan(mean) else self._ledger.badness(mean)
