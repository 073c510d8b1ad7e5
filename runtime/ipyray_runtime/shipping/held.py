"""Objects that a module holds. They travel as their place, and load as that module's own.

`process_state.edits` follows the modules, and fills these tables.
"""

import functools
import importlib
import sys
import types
from typing import Any, Protocol, TypeAlias

from ipyray_runtime.shipping.lookup import contents_of, originals

# A module's name, and then the attribute or key to take at each step.
Place: TypeAlias = tuple[Any, ...]

GLOBALS = "__dict__"  # the step to a module's `globals()`


class Holding(Protocol):
    """What is known of one held object."""

    @property
    def place(self) -> Place: ...

    def travels_as_place(self, *, with_edits: bool) -> bool:
        """`with_edits`: what has been changed in modules goes along, and comes back."""

    def share(self) -> None:
        """The notebook's variables now reach it, so any change to it is the user's."""


# By the id of the object, which its holding keeps alive.
holdings: dict[int, Holding] = {}


def place_of(obj: Any, *, with_edits: bool) -> Place | None:
    if (holding := holdings.get(id(obj))) is not None:
        return holding.place if holding.travels_as_place(with_edits=with_edits) else None
    if type(obj) is object:  # a sentinel, of any module
        module, name, _ = _sentinels(len(sys.modules)).get(id(obj), ("", "", None))
        if module and contents_of(sys.modules.get(module)).get(name) is obj:
            return module, name
    return None


@functools.lru_cache(maxsize=1)
def _sentinels(_module_count: int) -> dict[int, tuple[str, str, object]]:
    found: dict[int, tuple[str, str, object]] = {}
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType) and name not in ("__main__", "__mp_main__"):
            for key, value in list(contents_of(module).items()):
                if type(value) is object:
                    found.setdefault(id(value), (name, key, value))
    return found


def find(place: Place) -> Any:
    """What was at a place when its module was imported, whatever has been put there since."""
    found: Any = importlib.import_module(place[0])
    for step in place[1:]:
        key = id(found), step
        if step == GLOBALS:
            found = contents_of(found)
        else:
            found = originals[key] if key in originals else contents_of(found)[step]
    return found


def load(place: Place) -> Any:
    found = find(place)
    if holding := holdings.get(id(found)):
        holding.share()
    return found
