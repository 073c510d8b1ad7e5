"""Walks what a value holds: to find objects, and to say where one is."""

import collections
import gc
import inspect
import reprlib
import types
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from ipyray_runtime.shipping.context import Refusal
from ipyray_runtime.shipping.lookup import is_importable, loaded_type, travels_by_value
from ipyray_runtime.shipping.recursion import MAX_DEPTH
from ipyray_runtime.shipping.reducing import ATOMS
from ipyray_runtime.shipping.types import arrays, classes, functions, instances, tensors

_MAX_SEARCHED = 2_000_000
_MAX_STEPS_SHOWN = 12
_LEAVES = (types.ModuleType, types.FrameType, types.CodeType, types.GeneratorType)


def _held_by(obj: Any) -> Iterable[Any]:
    cls = type(obj)
    if issubclass(cls, _LEAVES):
        return ()
    if issubclass(cls, type):
        by_value = travels_by_value(obj)
        return [*classes.body_of(obj).values(), *obj.__bases__] if by_value else ()
    if cls is types.FunctionType:
        held = (obj.__closure__, obj.__defaults__, obj.__kwdefaults__, vars(obj))
        return () if is_importable(obj) else held
    held_in_c: list[Any] = []
    if issubclass(cls, loaded_type("numpy", "ndarray")):
        held_in_c = [obj.base, arrays.items_of(arrays.plain(obj)) if obj.dtype.hasobject else None]
    elif issubclass(cls, loaded_type("torch", "Tensor")):
        held_in_c = [tensors.gradient(obj)]
    return gc.get_referents(obj) + held_in_c


def reachable(roots: Iterable[Any], stop_at: Container[int] = ()) -> dict[int, Any]:
    """All that the roots hold, by id, without going into modules or importable code."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        obj = pending.pop()
        if type(obj) not in ATOMS and id(obj) not in found and id(obj) not in stop_at:
            found[id(obj)] = obj
            pending.extend(_held_by(obj))
    return found


def _steps(obj: Any) -> Iterator[tuple[str, Any, Any]]:
    """What an object holds, each with a format and a key that spell the way to it."""
    cls = type(obj)
    if issubclass(cls, dict):
        yield from (("[{}]", key, value) for key, value in dict.items(obj))
    elif cls in (list, tuple, collections.deque):
        yield from (("[{}]", index, item) for index, item in enumerate(obj))
    if cls is types.FunctionType and not is_importable(obj):
        for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True):
            yield from ((" -> {}", name, held) for held in functions.cell_contents(cell))
        for name, parameter in inspect.signature(obj, follow_wrapped=False).parameters.items():
            yield " -> {}", name, parameter.default
    if issubclass(cls, type):
        if travels_by_value(obj):
            yield from ((".{}", name, value) for name, value in classes.body_of(obj).items())
    elif not issubclass(cls, _LEAVES):
        layout = instances.layout_of(cls)
        own = instances.attributes_of(obj, layout) if layout else instances.instance_dict(obj)
        yield from ((".{}", name, value) for name, value in own.items())
        yield " -> {}", cls.__name__, cls
    yield from (("", None, held) for held in _held_by(obj))


class PathStep(NamedTuple):
    """From an object to one that it holds. `form` and `key` spell it."""

    holder: Any
    form: str
    key: Any
    held: Any


def way_to(culprit: Any, root: Any, avoiding: Container[int] = ()) -> list[PathStep]:
    """The shortest way from `root` to an object in it; empty if there is none."""
    ways = {id(root): PathStep(None, "", None, root)}
    pending = collections.deque([root])
    while pending and id(culprit) not in ways and len(ways) < _MAX_SEARCHED:
        obj = pending.popleft()
        for form, key, held in _steps(obj):
            if type(held) not in ATOMS and id(held) not in ways and id(held) not in avoiding:
                ways[id(held)] = PathStep(obj, form, key, held)
                pending.append(held)
    way = []
    obj = culprit if id(culprit) in ways else root
    while obj is not root:
        way.append(ways[id(obj)])
        obj = way[-1].holder
    return way[::-1]


def path_to(culprit: Any, root: Any) -> str:
    return spell(way_to(culprit, root))


def spell(way: list[PathStep]) -> str:
    """As in `["guard"].lock`."""
    steps = [it.form.format(_key_text(it.key) if it.form == "[{}]" else it.key) for it in way]
    if len(steps) > _MAX_STEPS_SHOWN:
        steps[_MAX_STEPS_SHOWN // 2 : -_MAX_STEPS_SHOWN // 2] = [" ... "]
    return "".join(steps)


def _key_text(key: Any) -> str:
    text = reprlib.repr(key)
    return f'"{text[1:-1]}"' if type(key) is str and '"' not in key else text


def type_name(obj: Any) -> str:
    cls = type(obj)
    module = str(cls.__module__).partition(".")[0]
    local = module in ("builtins", "__main__") or module.startswith("_")
    return cls.__qualname__ if local else f"{module}.{cls.__qualname__}"


class Untransportable(Exception):
    """A value could not be pickled. `path` leads from the value to the part at fault."""

    def __init__(self, root: Any, culprit: Any, error: Exception) -> None:
        self.path = "" if isinstance(error, RecursionError) else path_to(culprit, root)
        self.culprit = culprit
        self.has_fix = isinstance(error, Refusal | RecursionError)
        if isinstance(error, RecursionError):
            self.reason = (
                f"it is nested deeper than the limit of {MAX_DEPTH:,} levels, or the pickling of "
                f"{type_name(culprit)} never ends. Keep its parts in a flat list or dict."
            )
        elif isinstance(error, Refusal):
            self.reason = str(error)
        elif isinstance(error, TypeError) and "pickle" in str(error):
            self.reason = f"it is a {type_name(culprit)} object, which exists only in its process."
        else:
            detail = " ".join(f"{type(error).__name__}: {error}".split())
            self.reason = f"pickling a {type_name(culprit)} object failed ({detail})."
        super().__init__(self.reason)
