"""Trains the AlgorithmConfig that a trial's cell ends in."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ray

from ipyray_runtime.engine import private_rllib
from ipyray_runtime.scratch import scratch_directory
from ipyray_runtime.sweeps.checkpoint import Checkpoint
from ipyray_runtime.sweeps.rllib import environments, results
from ipyray_runtime.sweeps.rllib.agent import Agent
from ipyray_runtime.sweeps.rllib.needs import Needs
from ipyray_runtime.sweeps.search_space import space
from ipyray_runtime.sweeps.trials.running import RunningTrial

# Checkpoints are left out so that they take no more than this share of a trial's time.
_CHECKPOINT_SHARE = 0.1
_RUNNER_SECONDS = 60.0
# A runner that has raised sleeps before it exits: by default for a minute, which looks like a hang.
_DEFAULT_RESTART_DELAY, _RESTART_DELAY = 60.0, 0.5


def train(trial: RunningTrial, written: Any, creators: Mapping[str, bytes]) -> None:
    """Ends only by raising: `Halt`, once the trial has reached --stop or is pruned."""
    trial_spec = trial.trial_spec
    if not trial_spec.stop:
        raise ValueError(
            "RLlib trains until it is told to stop: add --stop, as in --stop training_iteration=20"
        )
    config = _settled(written, trial, creators)
    needs = Needs.of(config, trial_spec.resources)
    if needs.are_met_by(trial_spec.resources):
        trial.reserve([])  # It stays on its warm worker, which has RLlib imported.
    else:
        why = needs.refusal(ray.cluster_resources())
        trial.reserve(needs.bundles, why and f"a trial of `{trial_spec.sweep}` {why}")
    with (
        tempfile.TemporaryDirectory(dir=scratch_directory("trials")) as scratch,
        _built(config, scratch) as algorithm,
    ):
        if saved := trial.loaded_checkpoint:
            with saved.as_directory() as folder:
                restore(algorithm, folder)
        _iterate(trial, algorithm, scratch)


def restore(algorithm: Any, folder: str) -> None:
    """Afterwards every runner has the learner's weights."""
    algorithm.load_checkpoint(folder)
    if not algorithm.config.enable_rl_module_and_learner:
        return
    # RLlib sends them without waiting, and drops the request if a runner has another in flight.
    weights = private_rllib.learner_weights(algorithm)
    for group in filter(None, (algorithm.env_runner_group, algorithm.eval_env_runner_group)):
        group.foreach_env_runner(
            lambda runner: runner.set_state(weights), timeout_seconds=_RUNNER_SECONDS
        )


def _settled(written: Any, trial: RunningTrial, creators: Mapping[str, bytes]) -> Any:
    config = written.copy(copy_frozen=False)
    # A config that was made in another cell still has its ranges.
    ranged = {key: value for key, value in vars(config).items() if space.names(value)}
    chosen = space.resolve({key.lstrip("_"): value for key, value in ranged.items()}, trial.choices)
    for key in ranged:
        setattr(config, key, chosen[key.lstrip("_")])
    if config.algo_class is None:
        raise ValueError("this AlgorithmConfig is of no algorithm: use one such as PPOConfig()")
    if trial.trial_spec.seed is not None:
        config.debugging(seed=trial.trial_spec.seed)
    if config.delay_between_env_runner_restarts_s == _DEFAULT_RESTART_DELAY:
        config.fault_tolerance(delay_between_env_runner_restarts_s=_RESTART_DELAY)
    env = environments.self_contained(config.env, creators)
    return config.environment(env, is_atari=config.is_atari)


@contextlib.contextmanager
def _built(config: Any, scratch: str) -> Iterator[Any]:
    try:
        with private_rllib.logging_in(scratch):
            algorithm = config.build_algo()
    except IndexError:
        # This is what RLlib raises when no runner could make the environment.
        try:
            environments.make(config.env, config.env_config).close()
        except Exception as cause:
            raise cause from None
        raise
    try:
        yield algorithm
    finally:
        # Remote runners end with the trial's reservation, also one that is stuck in its `step`.
        if not config.num_env_runners:
            algorithm.stop()


def _iterate(trial: RunningTrial, algorithm: Any, scratch: str) -> None:
    config = algorithm.config
    digest = results.Digest([trial.trial_spec.metric, *trial.trial_spec.stop], _steps_of(algorithm))
    due = 0.0
    while True:
        figures = digest.of(algorithm.train(), config.num_env_runners)
        digest.check(config.num_env_runners)
        if digest.idle > 1:  # Waiting for a runner must not use up --stop training_iteration.
            continue
        began = time.monotonic()
        if began < due and not trial.would_stop(figures):
            trial.report(figures)
            continue
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            algorithm.save_checkpoint(folder)
            Agent(config.env, config.env_config).save(Path(folder))
            trial.report(figures, Checkpoint(folder))
        due = began + (time.monotonic() - began) / _CHECKPOINT_SHARE


def _steps_of(algorithm: Any) -> float:
    key = ("env_runners", "num_env_steps_sampled_lifetime")
    return float(algorithm.metrics.peek(key, default=0))
