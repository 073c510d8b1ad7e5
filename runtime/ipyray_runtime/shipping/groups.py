"""Sends the small objects in a long list or dict in groups, at the speed of pickle's own C.

The *members* are the lists, dicts and plain instances that it holds, at any depth. All else that
they hold is a *leaf*, and is pickled in the usual way, before them. So no leaf may hold a member.
Stored values name the functions that load a group.
"""

import functools
import io
import pickle
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from ipyray_runtime.shipping.collector import without_collection
from ipyray_runtime.shipping.lookup import per_class
from ipyray_runtime.shipping.reducing import ATOMS
from ipyray_runtime.shipping.types import columns
from ipyray_runtime.shipping.types.columns import Columns

_FEWEST = 256
_MOST_LEVELS = 64
# Takes the next object from outside, and puts it in the memo.
_REMEMBER = pickle.NONE + pickle.BINPERSID + pickle.MEMOIZE + pickle.POP


class Entangled(Exception):
    """A leaf holds a member, which would still be empty when the leaf is loaded."""


@dataclass(eq=False)
class Grouping:
    """One container's members and leaves."""

    own: Columns
    leaves: dict[int, Any]
    groups: list[tuple[type, list[Any], Columns]] = field(default_factory=list)
    # Whether the first group is just the container's items, and nothing else refers to them.
    is_flat: bool = False

    def members(self) -> list[Any]:
        return list(chain.from_iterable(objects for _, objects, _ in self.groups))

    def outline(self) -> tuple[Any, ...]:
        """What `load` needs that is to be pickled in the usual way."""
        kinds = tuple((cls, len(objects)) for cls, objects, _ in self.groups)
        return tuple(self.leaves.values()), kinds, self.is_flat

    @without_collection()
    def contents(self) -> bytes:
        """A pickle in which each leaf and member is a reference to the memo."""
        own = self.own._replace(values=[]) if self.is_flat else self.own
        named = chain.from_iterable(objects for _, objects, _ in self.groups[self.is_flat :])
        pickler = pickle.Pickler(stream := io.BytesIO(), 5)
        pickler.memo = dict(enumerate(enumerate(chain(self.leaves.values(), named))))
        pickler.dump([tuple(own), *(tuple(found) for _, _, found in self.groups)])
        return stream.getvalue()


@without_collection()
def plan(
    container: Any,
    may_group: Callable[[type], bool],
    apart: Callable[[type], Iterable[Collection[int]]],
    leaves: Iterable[Any] = (),
) -> Grouping | None:
    """None if too little would gain. `apart` gives the ids of objects that must be leaves."""
    own = columns.read(type(container), [container])
    if own is None or not ATOMS.issuperset(map(type, own.keys)):
        return None
    grouping = Grouping(own, {id(leaf): leaf for leaf in (container, *leaves)})
    met, level, is_met_again = dict(grouping.leaves), own.values, False
    for depth in range(_MOST_LEVELS + 1):
        kinds, below = set(map(type, level)), list[Any]()
        if kinds <= ATOMS:
            break
        sorted_level = columns.by_type(level, map(type, level)) if len(kinds) > 1 else None
        for cls, objects in (sorted_level or {kinds.pop(): level}).items():
            if cls in ATOMS:
                continue
            new = dict(zip(map(id, objects), objects, strict=True))
            for key in new.keys() & met.keys():
                is_met_again |= key not in grouping.leaves
                del new[key]
            met.update(new)
            if depth < _MOST_LEVELS and (cls in (list, dict, tuple) or may_group(cls)):
                below += _add(grouping, cls, new, apart(cls))
            else:
                grouping.leaves.update(new)
        level = below
    if len(met) - len(grouping.leaves) < _FEWEST:
        return None
    if grouping.groups and not is_met_again and len(grouping.groups[0][1]) == len(own.values):
        grouping.is_flat = set(map(type, own.values)) == {grouping.groups[0][0]}
    return grouping


def _add(
    grouping: Grouping, cls: type, new: dict[int, Any], apart: Iterable[Collection[int]]
) -> Iterable[Any]:
    """Makes members of those that can be. Returns what they hold."""
    taken = set[int]().union(*(new.keys() & ids for ids in apart))
    if cls is dict and not ATOMS.issuperset(map(type, chain.from_iterable(new.values()))):
        taken.update(key for key, it in new.items() if not ATOMS.issuperset(map(type, it)))
    if taken:  # in the order of their meeting, so that equal values give equal bytes
        grouping.leaves.update({key: new.pop(key) for key in list(filter(taken.__contains__, new))})
    objects = list(new.values())
    if issubclass(cls, tuple):  # pickle makes these itself
        grouping.leaves.update({} if cls is tuple else {id(cls): cls})
        return chain.from_iterable(objects)
    found = columns.read(cls, objects) if objects else None
    if found is None or not (cls is dict or set(map(type, found.keys)) <= {str}):
        grouping.leaves.update(new)
        return ()
    grouping.groups.append((cls, objects, found))
    return found.held()


@per_class
def is_named_tuple(cls: type) -> bool:
    """One that has no pickling or constructor of its own."""
    own = vars(cls)
    hooks = own.keys() & {"__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs_ex__"}
    makers = (getattr(cls, name, None) for name in ("__new__", "__getnewargs__"))
    homes = (str(getattr(maker, "__module__", "")).partition("_")[0] for maker in makers)
    is_named = cls.__bases__ == (tuple,) and "_fields" in own and not cls.__dictoffset__
    return is_named and not hooks and [*homes] == ["namedtuple", "collections"]


class _Unpickler(pickle.Unpickler):
    """Its instances can be given a `persistent_load`, in every version of Python."""


@without_collection()
def load(container: Any, state: tuple[Any, list[Any], memoryview]) -> None:
    """Fill an empty container. The list in `state` gets the members."""
    (leaves, kinds, is_flat), members, contents = state
    groups = [columns.blanks(cls, count) for cls, count in kinds]
    members += chain.from_iterable(groups)
    named = list(chain(leaves, *groups[is_flat:]))
    # An unpickler's memo cannot be set, so the pickle begins by filling it.
    start = _REMEMBER * len(named)
    stream = b"".join([pickle.FRAME, len(start).to_bytes(8, "little"), start, contents])
    unpickler: Any = _Unpickler(io.BytesIO(stream))
    unpickler.persistent_load = functools.partial(next, iter(named))
    own, *found = (Columns(*fields) for fields in unpickler.load())
    for (cls, _), objects, held in zip(kinds, groups, found, strict=True):
        columns.fill(cls, objects, held)
    columns.fill(type(container), [container], own._replace(values=groups[0]) if is_flat else own)


def joined(*parts: Sequence[Any]) -> list[Any]:
    return list(chain.from_iterable(parts))
