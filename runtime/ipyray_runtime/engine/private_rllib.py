"""The private parts of RLlib that sweeps use. Importing this module imports none of Ray."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ipyray_runtime.engine import private_tune_registry

_ENV_CREATOR = "env_creator"
_registered: dict[tuple[str, str], bytes] = {}


@contextlib.contextmanager
def logging_in(folder: str) -> Iterator[None]:
    """An Algorithm that is built meanwhile makes its folder there, and not in ~/ray_results."""
    module = vars(sys.modules["ray.tune.trainable.trainable"])
    earlier, module["DEFAULT_STORAGE_PATH"] = module["DEFAULT_STORAGE_PATH"], folder
    try:
        yield
    finally:
        module["DEFAULT_STORAGE_PATH"] = earlier


def learner_weights(algorithm: Any) -> dict[str, Any]:
    """A state for a runner's `set_state`. It has no sequence number, so no runner refuses it."""
    state = algorithm.learner_group.get_state(components="learner/rl_module", inference_only=True)
    return {"rl_module": state["learner"]["rl_module"]}


def freeze_filters(pipeline: Any) -> None:
    """Observation filters go on with the statistics that they have."""
    for connector in pipeline.connectors:
        if hasattr(connector, "_update_stats"):
            connector._update_stats = False


def forget_registrations() -> None:
    """From now on, note what this process itself gives to `register_env`."""
    _registered.clear()
    _watch_registry()


def env_creators(notebooks: Mapping[tuple[str, str], Any] | None) -> dict[str, bytes]:
    """Pickled, by name: the notebook's, and those since `forget_registrations`."""
    both = {**(notebooks or {}), **_registered}
    return {name: pickled for (category, name), pickled in both.items() if category == _ENV_CREATOR}


class _Noting(dict[tuple[str, str], bytes]):
    def __setitem__(self, key: tuple[str, str], pickled: bytes) -> None:
        super().__setitem__(key, pickled)
        _registered[key] = pickled


@functools.cache
def _watch_registry() -> None:
    from ipyray_runtime.import_hooks import when_imported

    def install(module: Any) -> None:
        module._global_registry._to_flush = _Noting(module._global_registry._to_flush)

    when_imported(private_tune_registry.MODULE, install)
