"""Moves instances to classes that were defined again."""

from typing import Any

from ipyray_runtime.shipping.context import Namespace
from ipyray_runtime.shipping.paths import reachable
from ipyray_runtime.shipping.types import classes


def rebind_instances(root: Any, namespace: Namespace) -> list[str]:
    """Give each instance under `root` the class that now has its class's name.

    Returns the names of the classes whose instances could not move, as when `__slots__` differ.
    """
    stuck: dict[str, None] = {}
    for obj in reachable([root]).values():
        old = type(obj)
        if isinstance(obj, type) or old.__module__ != "__main__":
            continue
        new = classes.notebook_class(namespace, old.__qualname__)
        if new is not None and new is not old:
            try:
                object.__setattr__(obj, "__class__", new)
            except TypeError:
                stuck[old.__qualname__] = None
    return list(stuck)
