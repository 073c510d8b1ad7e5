"""Questions about classes and libraries, answered without importing anything."""

import contextlib
import gc
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_MAX_CLASSES = 4096

# What a module or class held before the user put something else there, by its id and the key.
originals: dict[tuple[int, Any], Any] = {}


def loaded_type(module: str, name: str) -> Any:
    """A library's class if the library is imported, or else an empty tuple, for `issubclass`."""
    return getattr(sys.modules.get(module), name, ())


def is_importable(obj: Any) -> bool:
    """Whether another process gets this same class or function by its name."""
    module = getattr(obj, "__module__", None)
    if not isinstance(module, str) or module == "__main__":
        return False
    found = sys.modules.get(module)
    if found is None and module.partition(".")[0] in sys.modules:
        # A public module that its package loads lazily.
        with contextlib.suppress(ImportError):  # noqa: TID251 - asked for each object
            found = importlib.import_module(module)
    for part in obj.__qualname__.split("."):
        if originals and (id(found), part) in originals:
            return False
        found = getattr(found, part, None)
    return found is obj


def contents_of(obj: Any) -> Any:
    """The very dict of an object's attributes, or a container itself. None of its code runs."""
    cls = type(obj)
    if issubclass(cls, (dict, list, set)):
        return obj
    if issubclass(cls, type):
        obj = vars(type)["__dict__"].__get__(obj)
    if type(obj) is types.MappingProxyType:
        return gc.get_referents(obj)[0]
    return {} if obj is None else object.__getattribute__(obj, "__dict__")


def is_python_class(cls: type) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def travels_by_value(cls: type) -> bool:
    return is_python_class(cls) and not is_importable(cls)


class _Answers(dict[type, Any]):
    """Asked for each object, so a hit must run no Python; `lru_cache` cannot forget one key."""

    def __init__(self, ask: Callable[[type], Any]) -> None:
        self._ask = ask

    def __missing__(self, cls: type) -> Any:
        if len(self) >= _MAX_CLASSES:
            self.clear()
        self[cls] = answer = self._ask(cls)
        if travels_by_value(cls):
            _temporary.append((self, cls))
        return answer


_temporary: list[tuple[_Answers, type]] = []


def per_class(ask: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a question about a class; for a notebook's class, until `forget_answers`."""
    return _Answers(ask).__getitem__


def forget_all(question: Callable[[type], Any]) -> None:
    """Empty the cache that `per_class` made."""
    question.__self__.clear()  # type: ignore[attr-defined]


def forget_answers() -> None:
    """A notebook's classes gain methods, and can hold much memory, so their answers must go."""
    passing = _temporary[:]
    del _temporary[: len(passing)]
    for answers, cls in passing:
        answers.pop(cls, None)
