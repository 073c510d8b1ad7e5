"""Instances of classes written in Python, read and written without running their own methods."""

import collections
import contextlib
import itertools
import struct
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from ipyray_runtime.log import suppress
from ipyray_runtime.shipping.context import READER, Receiver, Reduction, Sender
from ipyray_runtime.shipping.lookup import is_python_class, per_class
from ipyray_runtime.shipping.recursion import guarded

MAPPINGS = (collections.OrderedDict, collections.defaultdict, dict)
CONTAINERS = (*MAPPINGS, list, set, collections.deque)
_IMMUTABLE = (int, float, complex, str, bytes, tuple)
_BASES = (*CONTAINERS, *_IMMUTABLE, types.SimpleNamespace, object)
_PICKLE_HOOKS = (
    "__reduce_ex__",
    "__reduce__",
    "__getstate__",
    "__setstate__",
    "__getnewargs__",
    "__getnewargs_ex__",
)
_POINTER = struct.calcsize("P")
_MANAGED_DICT = 1 << 4


class Layout(NamedTuple):
    """All that an instance holds: the items of a built-in `base`, a `__dict__` and slots."""

    base: Any
    has_dict: bool
    slots: dict[str, Any]
    # Whether the class leaves pickling to Python.
    plain: bool


def _slots_of(cls: type) -> dict[str, Any]:
    return {
        name: member
        for ancestor in reversed(cls.__mro__)
        if "__slots__" in vars(ancestor)
        for name, member in vars(ancestor).items()
        if isinstance(member, types.MemberDescriptorType)
    }


@per_class
def layout_of(cls: type) -> Layout | None:
    """The layout of a class's instances, or None if part of them is hidden in C."""
    base = next(ancestor for ancestor in cls.__mro__ if not is_python_class(ancestor))
    if base not in _BASES:
        return None
    written = [ancestor for ancestor in cls.__mro__ if ancestor not in base.__mro__]
    slots = _slots_of(cls)
    pointers = len(slots) + (cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__)
    if not base.__dictoffset__ and not cls.__flags__ & _MANAGED_DICT:
        pointers += cls.__dictoffset__ != 0
    if cls.__basicsize__ > base.__basicsize__ + pointers * _POINTER:
        return None
    if issubclass(base, collections.defaultdict):
        slots["default_factory"] = vars(base)["default_factory"]
    hooked = any(
        hook in vars(ancestor) and ancestor is not collections.Counter
        for ancestor in written
        for hook in _PICKLE_HOOKS
    )
    return Layout(base, cls.__dictoffset__ != 0, slots, not hooked)


def instance_dict(obj: Any) -> dict[str, Any]:
    try:
        found: dict[str, Any] = object.__getattribute__(obj, "__dict__")
    except AttributeError:
        return {}
    return found


def attributes_of(obj: Any, layout: Layout) -> dict[str, Any]:
    own = instance_dict(obj) if layout.has_dict else {}
    attributes = {} if own is obj else dict(own)
    for name, slot in layout.slots.items():
        with contextlib.suppress(AttributeError):  # noqa: TID251 - empty slots are common
            attributes[name] = slot.__get__(obj)
    return attributes


def set_attributes(obj: Any, changed: dict[str, Any], removed: Iterable[str] = ()) -> None:
    layout = layout_of(type(obj))
    slots = layout.slots if layout else _slots_of(type(obj))
    own = instance_dict(obj)
    for name in removed:
        with suppress(AttributeError, KeyError):
            slots[name].__delete__(obj) if name in slots else own.pop(name)
    for name, value in changed.items():
        if name in slots:
            slots[name].__set__(obj, value)
        else:
            # Python finds attributes faster under interned names.
            own[sys.intern(name) if type(name) is str else name] = value


def items_of(obj: Any, base: Any) -> list[Any]:
    """A container's items; a mapping's keys and values alternate."""
    if base in MAPPINGS:
        return list(itertools.chain.from_iterable(base.items(obj)))
    return list(base.__iter__(obj)) if base in CONTAINERS else []


def set_items(obj: Any, base: Any, items: list[Any]) -> None:
    base.clear(obj)
    if base in MAPPINGS:
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(obj, key, value)
    elif base is set:
        set.update(obj, items)
    else:
        base.extend(obj, items)


def reduce_instance(obj: Any, sender: Sender) -> Reduction:
    """Unlike pickle's way, this calls no `__new__`, `__setitem__` or `__setattr__` of the class."""
    cls = type(obj)
    layout = layout_of(cls)
    assert layout is not None
    base = layout.base
    attributes = attributes_of(obj, layout)
    if base is object:
        return _blank, (cls, base), attributes or None, None, None, set_attributes
    content = base.__getnewargs__(obj) if base in _IMMUTABLE else ()
    if base is collections.deque:
        content = (obj.maxlen,)
    state = (READER, base, attributes, items_of(obj, base), instance_dict(obj) is obj)
    return _blank, (cls, base, *content), state, None, None, _fill


def _blank(cls: type, base: Any, *content: Any) -> Any:
    if base is collections.deque:
        made: Any = base.__new__(cls)
        base.__init__(made, (), *content)
        return made
    return base.__new__(cls, *content)


def _fill(obj: Any, state: tuple[Receiver, Any, dict[str, Any], list[Any], bool]) -> None:
    receiver, base, attributes, items, is_own_dict = state
    if is_own_dict:
        object.__setattr__(obj, "__dict__", obj)
    set_attributes(obj, attributes)
    if (base is set or base in MAPPINGS) and has_stateful_keys(_keys(base, items)):
        # In a cycle a key has no attributes yet, and in a reply it may be about to be patched.
        receiver.keyed.append((obj, base, items))
        with contextlib.suppress(Exception):  # noqa: TID251 - expected, for each such container
            set_items(obj, base, items)
    elif items:
        set_items(obj, base, items)


def _keys(base: Any, items: list[Any]) -> list[Any]:
    return items if base is set else items[::2]


def has_stateful_keys(keys: Iterable[Any]) -> bool:
    """Whether a key's hash is computed by Python code, presumably from its attributes."""
    return any(isinstance(cls.__hash__, types.FunctionType) for cls in set(map(type, keys)))


def rehash(keyed: Iterable[tuple[Any, Any, list[Any]]]) -> None:
    """Fill again each container whose keys were not in their final state when it was loaded."""
    for obj, base, items in keyed:
        if not all(base.__contains__(obj, key) for key in _keys(base, items)):
            set_items(obj, base, items)


def reduces_itself(cls: type) -> bool:
    return any(isinstance(hook, types.FunctionType) for hook in (cls.__reduce__, cls.__reduce_ex__))


def runs_away(cls: type) -> bool:
    """Whether pickle recurses without end when it looks for a new instance's `__setstate__`."""
    layout = None if reduces_itself(cls) else layout_of(cls)
    hooks = (getattr(cls, name, None) for name in ("__getattr__", "__getattribute__"))
    if layout is None or not any(isinstance(hook, types.FunctionType) for hook in hooks):
        return False
    try:
        guarded(lambda: layout.base.__new__(cls).__setstate__)
    except Exception as error:
        return isinstance(error, RecursionError)
    return False


def runaway_message(class_name: str) -> str:
    return (
        f"{class_name}.__getattr__ calls itself without end on an instance that has no attributes "
        "yet, which is how every copy starts. Begin it with "
        "`if name.startswith('__') or not vars(self): raise AttributeError(name)`, "
        "or define __getstate__ and __setstate__."
    )
