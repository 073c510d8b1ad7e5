"""Watchers for objects that are known only through their own pickling methods."""

from typing import Any

from ipyray_runtime.shipping.changes import patches
from ipyray_runtime.shipping.changes.patches import ATTRIBUTES, ITEMS, STATE, Patch
from ipyray_runtime.shipping.changes.watchers.direct import Change, Snapshot, Watcher
from ipyray_runtime.shipping.context import Call
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.reducing import full_reduction
from ipyray_runtime.shipping.types import instances, tensors

_DECIMAL_SETTINGS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


class ReducedWatcher(Watcher):
    """An object that says for itself how it is pickled: its reduction is all that is known."""

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        hasher.met = []
        make, arguments, state, items, pairs, setter = _reduction(obj, hasher)
        if type(state) is dict and setter is None and not hasattr(type(obj), "__setstate__"):
            state_digest: Any = {name: hasher.digest(value) for name, value in state.items()}
        else:
            state_digest = hasher.digest(state)
        contents = None if items is None and pairs is None else hasher.digest((items, pairs))
        facts = (hasher.digest((make, arguments)), state_digest, contents)
        return Snapshot(hasher.met, facts=_Facts(facts, list(instances.instance_dict(obj))))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        make, arguments, state, items, pairs, setter = _reduction(obj, hasher)
        before, after = change.before.facts, change.after.facts
        removed = _removed(change)
        if getattr(make, "__name__", "").startswith("__pyx_unpickle") and state is None:
            return [Patch(STATE, patches.set_state, (arguments[2], None, removed))]
        if before[0] != after[0]:
            layout = instances.layout_of(type(obj))
            if layout is None or layout.base not in (object, *instances.CONTAINERS):
                return None
            twin = Call(make, arguments, state, _lazily(items), _lazily(pairs), setter)
            return [Patch(STATE, patches.become, (twin,))]
        if type(type(obj)).__name__.startswith(("pybind11", "nb_type")):
            return None  # their __setstate__ does nothing to an object that is already built
        found = []
        if before[2] != after[2]:
            found.append(Patch(STATE, patches.refill, (items, pairs)))
        if before != after and type(before[1]) is type(after[1]) is dict:
            # An entry that the cell left alone may be a placeholder, such as None for a connection.
            state = {k: value for k, value in state.items() if before[1].get(k) != after[1][k]}
        return [*found, Patch(STATE, patches.set_state, (state, setter, removed))]


class _Facts(tuple[Any, ...]):
    """Digests, with the attribute names of the moment, which are no part of a comparison."""

    names: list[str]

    def __new__(cls, digests: tuple[Any, ...], names: list[str]) -> "_Facts":
        facts = super().__new__(cls, digests)
        facts.names = names
        return facts


def _removed(change: Change) -> list[str]:
    return [name for name in change.before.facts.names if name not in change.after.facts.names]


def _reduction(obj: Any, hasher: Hasher) -> tuple[Any, ...]:
    make, arguments, state, items, pairs, setter = full_reduction(obj, hasher.sender)
    items, pairs = (None if part is None else list(part) for part in (items, pairs))
    return make, arguments, state, items, pairs, setter


def _lazily(items: list[Any] | None) -> Any:
    return None if items is None else _Repeatable(items)


class _Repeatable:
    """An iterator that starts again when it ends, since a patch may be pickled more than once."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self._position = 0

    def __iter__(self) -> "_Repeatable":
        return self

    def __next__(self) -> Any:
        self._position += 1
        if self._position > len(self._items):
            self._position = 0
            raise StopIteration
        return self._items[self._position - 1]


class MemoryFileWatcher(ReducedWatcher):
    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        if obj.closed:
            return [Patch(STATE, patches.close, ())]
        return super().patches(obj, change, hasher)


class FigureWatcher(ReducedWatcher):
    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        return [
            Patch(STATE, patches.set_figure_state, (_reduction(obj, hasher)[2], _removed(change)))
        ]


class DecimalContextWatcher(ReducedWatcher):
    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        settings = {name: getattr(obj, name) for name in _DECIMAL_SETTINGS}
        settings.update(flags=dict(obj.flags), traps=dict(obj.traps))
        return [Patch(STATE, patches.set_special_attributes, (settings,))]


class LazyTensorWatcher(ReducedWatcher):
    """A lazy module's parameter, which turns into an ordinary one when it is first used."""

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        if not tensors.is_ordinary(type(obj)):
            return super().patches(obj, change, hasher)
        return [
            Patch(ATTRIBUTES, patches.set_class, (type(obj),)),
            Patch(ATTRIBUTES, patches.set_tensor_data, (tensors.data_of(obj),)),
            Patch(ITEMS, patches.set_gradient, (obj.requires_grad, obj.grad)),
        ]
