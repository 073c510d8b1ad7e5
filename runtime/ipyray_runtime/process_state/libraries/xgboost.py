"""The global configuration of XGBoost."""

from typing import Any

from xgboost import get_config, set_config

from ipyray_runtime.process_state.library import Library, LibrarySetting


def _read() -> dict[str, Any]:
    """The number of threads follows the run's CPUs."""
    return {key: value for key, value in get_config().items() if key != "nthread"}


LIBRARY = Library([LibrarySetting("xgboost", _read, lambda key, it: set_config(**{key: it}))])
