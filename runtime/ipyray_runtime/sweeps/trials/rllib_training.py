"""Trains the AlgorithmConfig that a trial's cell ends in."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ipyray_runtime.engine.rllib import algorithms, environments
from ipyray_runtime.engine.rllib.agent import Agent
from ipyray_runtime.sweeps.checkpoint import Checkpoint
from ipyray_runtime.sweeps.rllib_results import ResultSummarizer
from ipyray_runtime.sweeps.search_space import space
from ipyray_runtime.sweeps.trials.running import RunningTrial

# Checkpoints are left out so that they take no more than this share of a trial's time.
_CHECKPOINT_SHARE = 0.1
# A runner that has raised sleeps before it exits: by default for a minute, which looks like a hang.
_DEFAULT_RESTART_DELAY, _RESTART_DELAY = 60.0, 0.5


def train(trial: RunningTrial, written: Any, creators: Mapping[str, bytes]) -> None:
    """Ends only by raising: `EndTrial`, once the trial has reached --stop or is pruned."""
    spec = trial.spec
    if not spec.stop:
        raise ValueError(
            "RLlib trains until it is told to stop: add --stop, as in --stop training_iteration=20"
        )
    config = _settled(written, trial, creators)
    needs = algorithms.AlgorithmResources.of(config, spec.resources)
    if needs.are_met_by(spec.resources):
        trial.reserve([])  # It stays on its warm worker, which has RLlib imported.
    else:
        why = needs.refusal()
        trial.reserve(needs.bundles, why and f"a trial of `{spec.sweep}` {why}")
    with algorithms.built(config, trial.scratch) as algorithm:
        if saved := trial.loaded_checkpoint:
            with saved.as_directory() as folder:
                algorithms.restore(algorithm, folder)
        _iterate(trial, algorithm)


def _settled(written: Any, trial: RunningTrial, creators: Mapping[str, bytes]) -> Any:
    config = written.copy(copy_frozen=False)
    # A config that was made in another cell still has its ranges.
    ranged = {key: value for key, value in vars(config).items() if space.names(value)}
    chosen = space.resolve({key.lstrip("_"): value for key, value in ranged.items()}, trial.choices)
    for key in ranged:
        setattr(config, key, chosen[key.lstrip("_")])
    if config.algo_class is None:
        raise ValueError("this AlgorithmConfig is of no algorithm: use one such as PPOConfig()")
    if trial.spec.seed is not None:
        config.debugging(seed=trial.spec.seed)
    if config.delay_between_env_runner_restarts_s == _DEFAULT_RESTART_DELAY:
        config.fault_tolerance(delay_between_env_runner_restarts_s=_RESTART_DELAY)
    env = environments.self_contained(config.env, creators)
    return config.environment(env, is_atari=config.is_atari)


def _iterate(trial: RunningTrial, algorithm: Any) -> None:
    config = algorithm.config
    summarizer = ResultSummarizer(
        [trial.spec.metric, *trial.spec.stop], algorithms.steps_of(algorithm)
    )
    due = 0.0
    while True:
        figures = summarizer.of(algorithm.train(), config.num_env_runners)
        summarizer.check(config.num_env_runners)
        if summarizer.idle > 1:  # Waiting for a runner must not use up --stop training_iteration.
            continue
        began = time.monotonic()
        if began < due and not trial.would_stop(figures):
            trial.report(figures)
            continue
        with tempfile.TemporaryDirectory(dir=trial.scratch) as folder:
            algorithm.save_checkpoint(folder)
            Agent(config.env, config.env_config).save(Path(folder))
            trial.report(figures, Checkpoint(folder))
        due = began + (time.monotonic() - began) / _CHECKPOINT_SHARE
