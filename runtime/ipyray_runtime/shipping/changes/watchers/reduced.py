"""Watchers for objects that are known only through their own pickling methods."""

from dataclasses import dataclass, field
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
        call, names = hasher.digest((make, arguments)), list(instances.instance_dict(obj))
        return Snapshot(hasher.met, facts=_Facts(call, state_digest, contents, names))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        make, arguments, state, items, pairs, setter = _reduction(obj, hasher)
        before, after = change.before.facts, change.after.facts
        removed = _removed(change)
        if getattr(make, "__name__", "").startswith("__pyx_unpickle") and state is None:
            return [Patch(STATE, patches.set_state, (arguments[2], None, removed))]
        if before.call != after.call:
            layout = instances.layout_of(type(obj))
            if layout is None or layout.base not in (object, *instances.CONTAINERS):
                return None
            rebuilt = Call(make, arguments, state, items, pairs, setter)
            return [Patch(STATE, patches.become, (rebuilt,))]
        if type(type(obj)).__name__.startswith(("pybind11", "nb_type")):
            return None  # their __setstate__ does nothing to an object that is already built
        found = []
        if before.contents != after.contents:
            found.append(Patch(STATE, patches.refill, (items, pairs)))
        if before != after and type(before.state) is type(after.state) is dict:
            # An entry that the cell left alone may be a placeholder, such as None for a connection.
            state = {k: it for k, it in state.items() if before.state.get(k) != after.state[k]}
        return [*found, Patch(STATE, patches.set_state, (state, setter, removed))]


@dataclass
class _Facts:
    """Digests of a reduction's parts, and the attribute names of the moment."""

    call: bytes
    state: Any
    contents: bytes | None
    names: list[str] = field(compare=False)
    parts: list[Any] = field(default_factory=list, compare=False)  # for a subclass


def _removed(change: Change) -> list[str]:
    return [name for name in change.before.facts.names if name not in change.after.facts.names]


def _reduction(obj: Any, hasher: Hasher) -> tuple[Any, ...]:
    make, arguments, state, items, pairs, setter = full_reduction(obj, hasher.sender)
    items, pairs = (None if part is None else list(part) for part in (items, pairs))
    return make, arguments, state, items, pairs, setter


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
