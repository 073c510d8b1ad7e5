"""Runs a cell as a trial: on a worker, and in the kernel for `replay`."""

import ast
import contextlib
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from ipyray_runtime.engine import private_tune_session
from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps import metrics, tune
from ipyray_runtime.sweeps.search_space import sites, space
from ipyray_runtime.sweeps.trial_spec import HIDDEN_FILES, SPACE, TrialSpec
from ipyray_runtime.sweeps.trials.channel import LoopChannel
from ipyray_runtime.sweeps.trials.running import EndTrial, RunningTrial

Execute = Callable[[ast.Module], object]


def run_trial(
    spec: TrialSpec, loop: LoopChannel, source: str, namespace: dict[str, Any], execute: Execute
) -> object:
    """Returns the cell's last expression, or None if the trial was ended before it."""
    if "tune" not in namespace or isinstance(namespace["tune"], ModuleType):
        namespace["tune"] = tune
    tree, found = _rewritten(source, sites.aliases(namespace))
    trial = RunningTrial(spec, loop, namespace, found)
    namespace[sites.HOOK] = trial.choices.at_site
    if spec.seed is not None:
        namespace["seed"] = spec.seed
    value = None
    with contextlib.closing(trial), private_tune_session.standing_in(trial):
        with suppress(EndTrial):
            for name, file in HIDDEN_FILES.items():
                if name in namespace and file not in spec.stored:
                    trial.store(file, namespace[name])
            if SPACE in namespace:
                namespace["config"] = space.resolve(namespace.pop(SPACE), trial.choices)
            try:
                value = execute(tree)
            except getattr(sys.modules.get("optuna.exceptions"), "TrialPruned", ()):
                trial.prune()
            _conclude(trial, value)
        trial.keep()
    return value


def _conclude(trial: RunningTrial, value: object) -> None:
    """Make what the cell ends in the trial's result, unless it has reported one."""
    metric, objectives = trial.spec.metric, trial.spec.objectives
    if isinstance(value, Mapping):
        kept = {name: value[name] for name in trial.spec.keep if name in value}
        trial.returned = kept
        value = {k: v for k, v in value.items() if k not in kept or metrics.number(v) is not None}
        # Ray Tune takes the dict that a function returns as one more report.
        if trial.score is None or objectives.keys() & value.keys():
            trial.report(value, final=True)
    elif trial.score is None and trial.spec.others and isinstance(value, Sequence):
        if len(value) != len(objectives):
            raise ValueError(
                f"the cell ended in {len(value)} values, and the sweep has {len(objectives)} "
                f"objectives: {', '.join(objectives)}"
            )
        trial.report(dict(zip(objectives, value, strict=True)), final=True)
    elif trial.awaits_score and metrics.number(value) is not None:
        trial.report({metric: value}, final=True)


@functools.lru_cache(maxsize=16)
def _rewritten(source: str, aliases: sites.Aliases) -> tuple[ast.Module, list[sites.Site]]:
    """The same tree for each trial, so that the runner compiles it once."""
    tree = ast.parse(source)
    return tree, sites.rewrite(tree, aliases)
