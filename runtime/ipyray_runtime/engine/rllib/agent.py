"""A trained agent, away from its algorithm. None of this starts Ray or connects to it."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
import torch
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from ipyray_runtime.engine import private_rllib
from ipyray_runtime.engine.rllib import AGENT_FILE, environments
from ipyray_runtime.errors import IpyrayError

# A policy that is never reset forgets all but the last few steps this often.
_MOST_STEPS = 1000
_STEPS_REMEMBERED = 64


class Agent:
    """What an RLlib checkpoint lacks: an environment that can be made in a new kernel."""

    def __init__(self, env: Any, env_config: Mapping[str, Any]) -> None:
        self._env = env
        self._env_config = dict(env_config)

    def save(self, checkpoint: Path) -> None:
        (checkpoint / AGENT_FILE).write_bytes(cloudpickle.dumps(self))

    def environment(self, changes: Mapping[str, Any]) -> Any:
        if self._env is None:
            raise IpyrayError("it was trained without an environment: pass one as env=")
        return environments.make(self._env, {**self._env_config, **changes})

    def policy(self, checkpoint: Path, explore: bool) -> "RllibPolicy":
        modules = checkpoint / "learner_group" / "learner" / "rl_module"
        if not modules.is_dir():
            raise IpyrayError(
                "it was trained on RLlib's old API stack: load its checkpoint.path with "
                "Algorithm.from_checkpoint"
            )
        names = sorted(child.name for child in modules.iterdir() if child.is_dir())
        if names != [DEFAULT_MODULE_ID]:
            raise IpyrayError(
                f"it has a module for each of several agents ({', '.join(names)}): load one with "
                f"RLModule.from_checkpoint('{modules / names[0]}')"
            )
        runner = checkpoint / "env_runner" if (checkpoint / "env_runner").is_dir() else checkpoint
        # Building a network draws its first weights.
        with torch.random.fork_rng(devices=[]), _without_rllibs_warnings():
            module = RLModule.from_checkpoint(modules / DEFAULT_MODULE_ID)
        inward = EnvToModulePipeline.from_checkpoint(runner / "env_to_module_connector")
        outward = ModuleToEnvPipeline.from_checkpoint(runner / "module_to_env_connector")
        private_rllib.freeze_filters(inward)
        return RllibPolicy(module.eval(), inward, outward, explore)


@contextlib.contextmanager
def _without_rllibs_warnings() -> Iterator[None]:
    """It warns of deprecated calls that it makes itself."""
    logger = logging.getLogger("ray._common.deprecation")
    earlier = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(earlier)


class RllibPolicy:
    """Call it with an observation, and it gives an action that the environment takes as it is.

    A policy with a memory, such as an LSTM, needs `reset()` before each episode.
    """

    def __init__(self, module: Any, inward: Any, outward: Any, explore: bool) -> None:
        self.module = module
        self._inward = inward
        self._outward = outward
        self._explore = explore
        self._episode: Any = None
        self._last: dict[str, Any] = {}

    def reset(self) -> None:
        """The next observation is the first of an episode."""
        self._episode = None

    def __call__(self, observation: Any, reward: float = 0.0) -> Any:
        """`reward`, for the last action, matters only to a policy that was trained to see it."""
        try:
            return self._act(observation, reward)
        except BaseException:
            self.reset()  # The episode holds an observation that has no action.
            raise

    def __repr__(self) -> str:
        spaces = self._inward.input_observation_space, self._outward.input_action_space
        return f"<Policy: {spaces[0]} -> {spaces[1]}>"

    def _act(self, observation: Any, reward: float) -> Any:
        self._observe(self._checked(observation), reward)
        module, explore = self.module, self._explore
        shared = {"episodes": [self._episode], "rl_module": module, "explore": explore}
        shared["shared_data"] = {}
        batch = self._inward(batch={}, **shared)
        # `t` is so late that a schedule of exploration has reached its end.
        exploring = functools.partial(module.forward_exploration, t=2**53)
        out = exploring(batch) if explore else module.forward_inference(batch)
        self._last = {key: each[0] for key, each in self._outward(batch=out, **shared).items()}
        action = self._last.pop(Columns.ACTIONS_FOR_ENV, self._last[Columns.ACTIONS])
        return action.item() if getattr(action, "shape", None) == () else action

    def _checked(self, observation: Any) -> Any:
        space = self._inward.input_observation_space
        if not isinstance(space, gymnasium.spaces.Box):
            return observation
        if isinstance(observation, tuple) and observation and isinstance(observation[-1], dict):
            raise ValueError("pass the observation alone: `observation, info = env.reset()`")
        # A copy, since an environment may write each observation into the same array.
        array = np.array(observation, dtype=space.dtype)
        if array.shape != space.shape:
            raise ValueError(f"an observation has the shape {space.shape}, not {array.shape}")
        return array

    def _observe(self, observation: Any, reward: float) -> None:
        if self._episode is None:
            self._episode = SingleAgentEpisode()
            self._episode.add_env_reset(observation)
            return
        action = self._last.pop(Columns.ACTIONS)
        self._episode.add_env_step(observation, action, reward, extra_model_outputs=self._last)
        if len(self._episode) >= _MOST_STEPS:
            self._episode = self._episode.cut(len_lookback_buffer=_STEPS_REMEMBERED)
