"""Turns the name of an environment into the environment itself.

A name means something only in the process that registered it. Ray Tune's registry is worse: the
whole cluster's trials share it, so two notebooks' `register_env("maze", ...)` would be mixed up.
"""

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium


class _Recipe:
    """RLlib takes only a name or a class, and calls the class with its `env_config`."""

    make: Callable[[Any], Any]

    def __new__(cls, env_config: Any) -> Any:
        return cls.make(env_config)


class _FromSpec:
    def __init__(self, spec: Any) -> None:
        self._spec = spec

    def __call__(self, env_config: Mapping[str, Any]) -> Any:
        if "num_envs" in env_config:  # The config asks for the environment's own vectorisation.
            mode = "vector_entry_point"
            return gymnasium.make_vec(self._spec, vectorization_mode=mode, **env_config)
        return gymnasium.make(self._spec, disable_env_checker=True, **env_config)


def self_contained(env: Any, creators: Mapping[str, bytes]) -> Any:
    """A config's `env`, in a form that any process can make. `creators`: from `register_env`."""
    if not isinstance(env, str):
        return env
    if env in creators:
        make = pickle.loads(creators[env])
    elif env in gymnasium.registry:
        make = _FromSpec(gymnasium.spec(env))
    elif ":" in env or "." in env:
        return env  # It names the module to import.
    else:
        name, version = gymnasium.envs.registration.parse_env_id(env)[1:]
        latest = gymnasium.envs.registration.find_highest_version(None, name)
        known = f"{name}-v{latest}" if version is None and latest is not None else env
        make = _FromSpec(gymnasium.spec(known))  # which raises, with the nearest name
    return type(env, (_Recipe,), {"make": staticmethod(make), "__module__": "__main__"})


def make(env: Any, env_config: Mapping[str, Any]) -> Any:
    """One environment, as a runner would make it."""
    from ray.rllib.env.env_context import EnvContext

    if isinstance(env, str):
        return gymnasium.make(env, **env_config)
    return env(EnvContext(dict(env_config), worker_index=0, num_workers=0))
