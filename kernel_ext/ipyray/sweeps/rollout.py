"""A trained agent in the notebook: its policy, and an episode played inline."""

import pickle
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from IPython.display import display

from ipyray.sweeps.rollout_cells import require_extra
from ipyray.sweeps.rollout_gif import EpisodeGif
from ipyray.text import quantities
from ipyray_runtime.engine.rllib import AGENT_FILE
from ipyray_runtime.errors import IpyrayError, ObjectLost
from ipyray_runtime.sweeps.store import retention

if TYPE_CHECKING:
    from ipyray.sweeps.trial import Trial


class Policy(Protocol):
    def __call__(self, observation: Any, reward: float = 0.0) -> Any: ...

    def reset(self) -> None: ...


@dataclass(repr=False)
class Episode:
    """`observations` has one more item than `actions` and `rewards`. `gif` is what was shown."""

    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    truncated: bool = False
    gif: bytes | None = None

    @property
    def total_reward(self) -> float:
        return sum(self.rewards)

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"<Episode: {_summary(self)}>"


def policy(trial: "Trial", explore: bool) -> Policy:
    agent, folder = _agent(trial)
    loaded: Policy = agent.policy(folder, explore)
    return loaded


def rollout(
    trial: "Trial",
    env: Any,
    env_config: Mapping[str, Any],
    seed: int | None,
    max_steps: int,
    explore: bool,
) -> Episode:
    try:
        max_steps = quantities.positive_count(max_steps)
    except ValueError as error:
        raise ValueError(f"max_steps: {error}") from None
    agent, folder = _agent(trial)
    act = agent.policy(folder, explore)
    own = env is None
    env = agent.environment(env_config) if own else env
    try:
        gif = EpisodeGif(env)
        episode = _play(env, act, gif, seed, max_steps)
    finally:
        if own:
            env.close()
    episode.gif = gif.encode(episode.rewards)
    caption = f"Trial {trial.number}: {_summary(episode)}. {gif.remark}".strip()
    display(gif.bundle(episode.gif, caption), raw=True)
    return episode


def _play(env: Any, act: Policy, gif: EpisodeGif, seed: int | None, max_steps: int) -> Episode:
    observation, _ = env.reset(seed=seed)
    episode = Episode([deepcopy(observation)])
    gif.add_frame(0)
    reward = 0.0
    while len(episode) < max_steps and not (episode.terminated or episode.truncated):
        action = act(observation, reward)
        observation, reward, terminated, truncated, _ = env.step(action)
        episode.terminated, episode.truncated = bool(terminated), bool(truncated)
        episode.observations.append(deepcopy(observation))
        episode.actions.append(action)
        episode.rewards.append(float(reward))
        gif.add_frame(len(episode), last=episode.terminated or episode.truncated)
    return episode


def _summary(episode: Episode) -> str:
    cut = "" if episode.terminated or episode.truncated else ", cut off by max_steps"
    return f"return {episode.total_reward:.6g} in {len(episode)} steps{cut}"


def _agent(trial: "Trial") -> tuple[Any, Path]:
    """Like a kept value, it imports its own libraries as it is loaded."""
    checkpoint = trial.checkpoint
    is_rl = "env_steps" in trial.metrics
    if checkpoint is None and is_rl:
        raise ObjectLost(
            f"trial {trial.number} has no checkpoint to play: of finished trials, only the "
            f"{retention.CONFIGS_KEPT} best configs keep theirs"
        )
    if checkpoint is None or not Path(checkpoint.path, AGENT_FILE).exists():
        raise IpyrayError(
            f"trial {trial.number} ({trial.state}) has no agent: that takes a cell that ends in "
            "an RLlib AlgorithmConfig, and one iteration of training"
        )
    require_extra()
    folder = Path(checkpoint.path)
    return pickle.loads((folder / AGENT_FILE).read_bytes()), folder
