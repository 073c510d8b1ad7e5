"""Reads and fills many lists, dicts or instances of one class, with no Python for each."""

import collections
import operator
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from ipyray_runtime.shipping.lookup import per_class
from ipyray_runtime.shipping.types import instances


class Columns(NamedTuple):
    """All that the objects hold, one after the other. Each slot has a column of its own."""

    lengths: list[int]
    keys: list[Any]
    values: list[Any]
    slots: dict[str, list[Any]]

    def held(self) -> Iterable[Any]:
        return chain(self.values, *self.slots.values())

    def is_same(self, other: "Columns") -> bool:
        return (
            self.lengths == other.lengths
            and all(map(operator.is_, self.keys, other.keys))
            and all(map(operator.is_, self.held(), other.held()))
        )

    def items(self) -> Iterator[Iterable[Any]]:
        """Each object's items, or pairs. One must be used up before the next is taken."""
        items = zip(self.keys, self.values, strict=True) if self.keys else iter(self.values)
        return map(islice, repeat(items), self.lengths)

    def attributes(self) -> Iterator[dict[str, Any]]:
        for number, pairs in enumerate(self.items()):
            yield dict(pairs) | {name: column[number] for name, column in self.slots.items()}


def run(calls: Iterable[object]) -> None:
    collections.deque(calls, maxlen=0)


def by_type(objects: Sequence[Any], kinds: Iterable[type]) -> dict[type, list[Any]]:
    """Sorts the objects, in order, by the kinds that stand for them."""
    found = collections.defaultdict[type, list[Any]](list)
    run(map(list.append, map(found.__getitem__, kinds), objects))
    return found


@per_class
def is_direct(cls: type) -> bool:
    """Whether an instance is only its attributes, and `vars` runs none of its class's code."""
    layout = instances.layout_of(cls)
    if cls is object or layout is None or layout.base is not object:
        return False
    readers = (
        vars(it).get(name) for it in cls.__mro__ for name in ("__dict__", "__getattribute__")
    )
    return all(
        it is None or isinstance(it, types.GetSetDescriptorType | types.WrapperDescriptorType)
        for it in readers
    )


def read(cls: type, objects: Sequence[Any]) -> Columns | None:
    """None if a slot is empty, or a `__dict__` is no plain dict."""
    if cls is list:
        return _flatten(objects, (), chain.from_iterable(objects), {})
    dicts, slots = objects, {}
    if cls is not dict:
        layout = instances.layout_of(cls)
        assert layout
        try:
            slots = {name: list(map(it.__get__, objects)) for name, it in layout.slots.items()}
        except AttributeError:
            return None
        dicts = list(map(vars, objects)) if layout.has_dict else [{}] * len(objects)
        if set(map(type, dicts)) != {dict}:
            return None
    values = chain.from_iterable(map(dict.values, dicts))
    return _flatten(dicts, chain.from_iterable(dicts), values, slots)


def _flatten(
    containers: Sequence[Any], keys: Iterable[Any], values: Iterable[Any], slots: dict[str, Any]
) -> Columns:
    # In one call, or a thread's change in between would put the columns out of step.
    lengths, keys, values = map(list, (map(len, containers), keys, values))
    return Columns(lengths, keys, values, slots)


def blanks(cls: type, count: int) -> list[Any]:
    new = cls.__new__ if cls in (list, dict) else object.__new__
    return list(map(new, repeat(cls, count)))


def fill(cls: type, objects: Sequence[Any], columns: Columns) -> None:
    if cls is list or cls is dict:
        run(map(list.extend if cls is list else dict.update, objects, columns.items()))
        return
    layout = instances.layout_of(cls)
    if not (layout and is_direct(cls) and layout.slots.keys() == columns.slots.keys()):
        # A stored value's class has changed since.
        run(map(instances.set_attributes, objects, columns.attributes()))
        return
    for name, column in columns.slots.items():
        run(map(layout.slots[name].__set__, objects, column))
    if columns.keys:
        # Python finds attributes faster under interned names.
        named = columns._replace(keys=list(map(sys.intern, columns.keys)))
        run(map(dict.update, map(vars, objects), named.items()))
