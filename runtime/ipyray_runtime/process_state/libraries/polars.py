"""The configuration of polars."""

from typing import Any

import polars

from ipyray_runtime.process_state.library import Library, LibrarySetting

_environment: dict[str, Any] = {}


def _read() -> dict[str, Any]:
    """Most options are environment variables. They travel as such, but polars must read them."""
    global _environment
    state = polars.Config.state(if_set=True)
    environment = {key: value for key, value in state.items() if key.isupper()}
    if environment != _environment:
        _environment = environment
        polars.Config.load("{}")
    return {key: value for key, value in state.items() if key not in environment}


def _write(setter: str, value: Any) -> None:
    getattr(polars.Config, setter)(value)


LIBRARY = Library([LibrarySetting("polars", _read, _write)])
