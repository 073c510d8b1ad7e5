"""The wrappers of Stable-Baselines3's environments.

`VecNormalize`'s own pickle drops the environments that it wraps, and the others have none.
"""

import inspect
from typing import Any

from stable_baselines3.common.vec_env.base_vec_env import VecEnvWrapper

from ipyray_runtime.process_state.library import Library


def _reduce(wrapper: Any) -> tuple[Any, ...]:
    state = {name: value for name, value in vars(wrapper).items() if name != "class_attributes"}
    return object.__new__, (type(wrapper),), state, None, None, _fill


def _fill(wrapper: Any, state: dict[str, Any]) -> None:
    vars(wrapper).update(state, class_attributes=dict(inspect.getmembers(type(wrapper))))


LIBRARY = Library(reducers={VecEnvWrapper: _reduce})
