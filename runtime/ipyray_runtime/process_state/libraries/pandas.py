"""The options of pandas."""

import warnings
from typing import Any

import pandas
from pandas._config import config

from ipyray_runtime.process_state.library import Library, LibrarySetting


def _read() -> dict[str, Any]:
    # `get_option` takes a pattern and warns of old names: far too slow for every option.
    values = {}
    branches = [("", config._global_config)]
    for prefix, branch in branches:
        for name, value in branch.items():
            if type(value) is dict:
                branches.append((f"{prefix}{name}.", value))
            else:
                values[prefix + name] = value
    return values


def _write(key: str, value: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        pandas.set_option(key, value)


LIBRARY = Library([LibrarySetting("pandas", _read, _write)], covers=[config._global_config])
