"""What trials do that the user should hear of under the cell, while there is time to act."""

import json

from cachetools import LRUCache

from ipyray_runtime.sweeps.store.run_state import RunState, TrialRecord

_FILES_REMEMBERED = 10_000
_MOST_FILES_TOLD = 3
_CONFIGS_REMEMBERED = 10_000


class Notices:
    """Each matter is told once. `unsent` is for the driver to take."""

    def __init__(self) -> None:
        self.unsent: list[str] = []
        self._writers: LRUCache[str, int] = LRUCache(_FILES_REMEMBERED)
        self._told_files: set[str] = set()
        self._told_variables: set[str] = set()
        self._told_checkpoint = False
        self._configs: dict[str, int] | None = {}  # until one has been repeated

    def wrote(self, number: int, file: str) -> str:
        """Returns the notice, if this write has caused one."""
        first = self._writers.setdefault(file, number)
        if first == number or file in self._told_files or len(self._told_files) >= _MOST_FILES_TOLD:
            return ""
        self._told_files.add(file)
        own = file.rpartition("/")[2]
        self.unsent.append(
            f"Warning: trials {min(first, number)} and {max(first, number)} both wrote {file}. "
            "Trials share the notebook's directory, so they overwrite each other's file. Give each "
            f"its own: os.path.join(tune.get_context().get_trial_dir(), {own!r})"
        )
        return self.unsent[-1]

    def ended(self, trial: TrialRecord, run_state: RunState) -> None:
        """Tells of the first config that chance has drawn twice. A grid repeats on request."""
        number, (config, seed) = trial.number, divmod(trial.number, run_state.size)
        if self._configs is None or len(self._configs) >= _CONFIGS_REMEMBERED:
            return
        by_chance = any(it.domain.kind != "grid" for it in run_state.dimensions.values())
        whole = trial.state in ("done", "pruned")  # Another may not have reached all its ranges.
        if seed or run_state.configs[config].draw is None or not (by_chance and whole):
            return
        first = self._configs.setdefault(json.dumps(trial.config, sort_keys=True), number)
        if first != number and not run_state.status.unique:
            self._configs = None
            self.unsent.append(
                f"Trials {min(first, number)} and {max(first, number)} have the same config. "
                "--unique draws each only once, and ends the sweep when none is left."
            )

    def best_not_saved(self, number: int) -> None:
        if not self._told_checkpoint:
            self._told_checkpoint = True
            self.unsent.append(
                f"Warning: the best report of trial {number} came with no checkpoint, so it keeps "
                "that of the best report that had one."
            )

    def not_kept(self, number: int, name: str, why: str) -> None:
        if name not in self._told_variables:
            self._told_variables.add(name)
            self.unsent.append(f"Warning: trial {number} could not store --keep {name}: {why}")
