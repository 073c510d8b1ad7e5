"""What a setup has made that cannot travel. Each process has its own, so only the name goes."""

import types
from collections.abc import Iterable, Mapping
from typing import Any

from ipyray_runtime.errors import NotSerializable

# By the setup's name: its objects, by their variables.
made: dict[str, dict[str, Any]] = {}
# By the id of such an object: its variable.
names: dict[int, str] = {}


def replace(setup: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the objects that the setup had before."""
    earlier, made[setup] = made.get(setup, {}), dict(values)
    names.clear()
    names.update((id(it), name) for each in made.values() for name, it in each.items())
    return earlier


def find(name: str) -> Any:
    """Stored inputs name this function."""
    for values in reversed(made.values()):
        if name in values:
            return values[name]
    raise NotSerializable(
        f"`{name}` is made by a `%%remote --setup` cell, and no setup has made it in this process."
    )


def run_function(function: Any, namespace: dict[str, Any]) -> None:
    """A setup that is a function gives its variables as a dict."""
    variables = function()
    if isinstance(variables, types.CoroutineType):
        variables.close()
    keys: Iterable[object] = variables if isinstance(variables, Mapping) else [variables]
    if variables is not None and not (
        isinstance(variables, Mapping) and all(str(key).isidentifier() for key in keys)
    ):
        raise TypeError(
            "a setup function returns None, or a dict of the variables that it makes by their "
            f"names. This one returned a {type(variables).__name__}."
        )
    namespace.update(variables or {})
