"""The calls into RLlib. This module itself imports none of Ray, so the kernel can use it."""

import sys

METRIC = "episode_return_mean"
# In a checkpoint's folder: a pickled `agent.Agent`, through which the notebook plays it.
AGENT_FILE = "ipyray-agent-1.pkl"


def config_class() -> type | None:
    """RLlib's AlgorithmConfig, if this process has imported it."""
    module = sys.modules.get("ray.rllib.algorithms.algorithm_config")
    return getattr(module, "AlgorithmConfig", None)


def is_config(value: object) -> bool:
    return isinstance(value, config_class() or ())
