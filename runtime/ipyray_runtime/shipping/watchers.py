"""For each kind of object: what to remember about it, and the patches for a change to it."""

import array
import contextlib
import enum
import io
import itertools
import operator
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from ipyray_runtime.shipping import arrays, classes, functions, instances, patches, tensors
from ipyray_runtime.shipping.context import Call
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.lookup import loaded_type, per_class
from ipyray_runtime.shipping.parcel import digest_of
from ipyray_runtime.shipping.patches import ATTRIBUTES, ITEMS, STATE, Patch
from ipyray_runtime.shipping.reducing import full_reduction, is_immutable, is_plain

_DECIMAL_SETTINGS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_NONE: Any = types.MappingProxyType({})


class Snapshot(NamedTuple):
    """An object at one moment. `items` and `attributes` compare by identity, `facts` by value."""

    items: list[Any]
    attributes: dict[str, Any] = _NONE
    facts: Any = None


class Change(NamedTuple):
    before: Snapshot
    after: Snapshot
    items_differ: bool
    changed: dict[str, Any]
    removed: list[str]


class Watcher:
    """Built-in containers, and instances whose class leaves pickling to Python."""

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        cls: type = type(obj)
        if cls is list:
            return Snapshot(obj.copy())
        if cls is dict:
            return Snapshot([*obj, *obj.values()])
        layout = instances.layout_of(cls)
        assert layout is not None
        return Snapshot(
            instances.items_of(obj, layout.base), instances.attributes_of(obj, layout), cls
        )

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        """How to repeat a change on the original, or None if only a new object can show it."""
        found = _attribute_patches(change)
        if change.before.facts is not change.after.facts:
            found.insert(0, Patch(ATTRIBUTES, patches.set_class, (type(obj),)))
        if change.items_differ and (layout := instances.layout_of(change.after.facts or type(obj))):
            items = instances.items_of(obj, layout.base)
            found.append(Patch(ITEMS, instances.set_items, (layout.base, items)))
        return found


def _attribute_patches(change: Change) -> list[Patch]:
    if not change.changed and not change.removed:
        return []
    return [Patch(ATTRIBUTES, instances.set_attributes, (change.changed, change.removed))]


class _Class(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        body = classes.body_of(obj)
        if not body.get("__annotations__"):  # reading it creates it
            body.pop("__annotations__", None)
        return Snapshot(classes.virtual_subclasses(obj), body)

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        return [
            Patch(ATTRIBUTES, patches.set_class_attributes, (change.changed, change.removed)),
            Patch(ATTRIBUTES, classes.register_subclasses, (change.after.items,)),
        ]


class _Function(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot([obj.__code__, *functions.state_of(obj).values()], dict(vars(obj)))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        found = _attribute_patches(change)
        if change.items_differ:
            special = {"__code__": obj.__code__, **functions.state_of(obj)}
            found.append(Patch(ATTRIBUTES, patches.set_special_attributes, (special,)))
        return found


class _Cell(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot(functions.cell_contents(obj))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        return [Patch(ATTRIBUTES, functions.fill_cell, (change.after.items,))]


class _Bytes(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot([], facts=digest_of(obj))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        return [Patch(ATTRIBUTES, patches.set_bytes, (obj[:],))]


class _Array(Watcher):
    """An array's layout and objects. Its bytes are watched as part of their block."""

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        data = arrays.plain(obj)
        items, content = [], None
        if data.dtype.kind == "O":
            items = arrays.items_of(data)
        elif data.dtype.hasobject:
            content = hasher.digest(arrays.items_of(data))
        memory = (arrays.address(data), data.nbytes)
        layout = (data.dtype, data.shape, data.strides)
        facts = (memory, layout, data.flags.writeable, content)
        return Snapshot(items, arrays.attributes(obj), facts)

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        data = arrays.plain(obj)
        memory, layout, writeable, content = map(
            operator.ne, change.before.facts, change.after.facts
        )
        found = _attribute_patches(change)
        if writeable:
            stage = ATTRIBUTES if data.flags.writeable else STATE
            found.append(Patch(stage, patches.set_writeable, (data.flags.writeable,)))
        if memory:
            return [*found, Patch(STATE, patches.resize_array, (data.copy(),))]
        if layout:
            found.append(Patch(ATTRIBUTES, patches.set_array_layout, change.after.facts[1]))
        if (content or change.items_differ) and (data.flags.writeable or writeable):
            found.append(Patch(ITEMS, arrays.set_items, (arrays.items_of(data),)))
        return found


class _Tensor(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        if tensors.is_dense(obj):
            memory = (obj.data_ptr(), obj.untyped_storage().nbytes())
            data: Any = (memory, obj.dtype, obj.shape, obj.stride())
        else:
            data = hasher.digest(tensors.data_of(obj))
        items = [tensors.gradient(obj), obj.grad_fn, *tensors.hooks(obj)]
        return Snapshot(items, dict(vars(obj)), (data, obj.requires_grad))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        before, after = change.before, change.after
        if obj.grad_fn is not None and before.items[1] is None:
            return None  # it has joined a graph, which the original cannot
        found = _attribute_patches(change)
        if before.facts[0] != after.facts[0]:
            found.append(Patch(ATTRIBUTES, patches.set_tensor_data, (tensors.data_of(obj),)))
        found.append(Patch(ITEMS, patches.set_gradient, (obj.requires_grad, after.items[0])))
        if before.items[2:] != after.items[2:]:
            found.append(Patch(ITEMS, tensors.set_hooks, (after.items[2:],)))
        return found


class _Reduced(Watcher):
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
        removed = [name for name in before.names if name not in after.names]
        if getattr(make, "__name__", "").startswith("__pyx_unpickle") and state is None:
            return [Patch(STATE, patches.set_state, (arguments[2], None, removed))]
        if isinstance(obj, loaded_type("matplotlib.figure", "Figure")):
            return [Patch(STATE, patches.set_figure_state, (state, removed))]
        if isinstance(obj, loaded_type("decimal", "Context")):
            settings = {name: getattr(obj, name) for name in _DECIMAL_SETTINGS}
            settings.update(flags=dict(obj.flags), traps=dict(obj.traps))
            return [Patch(STATE, patches.set_special_attributes, (settings,))]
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


class _MemoryFile(_Reduced):
    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        if obj.closed:
            return [Patch(STATE, patches.close, ())]
        return super().patches(obj, change, hasher)


class _Iterator(Watcher):
    """An iterator that can be moved on without a side effect, and that tells its position."""

    def __init__(self, position: Callable[[Any], int | None]) -> None:
        self._position = position

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot([], facts=self._position(obj))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        before, after = change.before.facts, change.after.facts
        if before is None or (after is not None and after < before):
            return None
        return [Patch(STATE, patches.advance, (None if after is None else after - before,))]


class _Broadcast(_Iterator):
    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        rewind = Patch(STATE, type(obj).reset, ())
        return [rewind, Patch(STATE, patches.advance, (obj.index,))]


def _sequence_position(iterator: Any) -> int | None:
    """The index of a list's iterator, which may have been appended to; None once it has ended."""
    reduction = iterator.__reduce__()
    return reduction[2] if len(reduction) > 2 else None


def _countdown_position(iterator: Any) -> int:
    return -operator.length_hint(iterator)


def _count_position(counter: Any) -> int:
    start, step = (*counter.__reduce__()[1], 1)[:2]
    return int(round(start / step) if isinstance(start + step, float) else start // (step or 1))


def _iterator_watchers() -> dict[type, Watcher]:
    samples: list[Any] = [(), "", "é", b"", range(0), range(1 << 64), set(), {}]
    samples += [{}.values(), {}.items()]
    iterators = [*map(iter, samples), itertools.repeat(None)]
    for sample in [*samples, [None]]:
        with contextlib.suppress(TypeError):
            iterators.append(reversed(sample))
    return {
        **dict.fromkeys(map(type, iterators), _Iterator(_countdown_position)),
        type(iter([])): _Iterator(_sequence_position),
        itertools.count: _Iterator(_count_position),
    }


_PLAIN, _REDUCED = Watcher(), _Reduced()
_BY_TYPE: dict[type, Watcher | None] = {
    **_iterator_watchers(),
    types.FunctionType: _Function(),
    types.CellType: _Cell(),
    bytearray: _Bytes(),
    array.array: _Bytes(),
    io.StringIO: _MemoryFile(),
    io.BytesIO: _MemoryFile(),
    object: None,
    types.MethodType: None,
    memoryview: None,
}


@per_class
def watcher_for(cls: type) -> Watcher | None:
    if cls in _BY_TYPE:
        return _BY_TYPE[cls]
    if issubclass(cls, type):
        return _Class()
    if is_immutable(cls):
        return None
    if issubclass(cls, enum.Enum) and instances.layout_of(cls):
        return _PLAIN
    if issubclass(cls, loaded_type("numpy", "ndarray")):
        return _Array()
    if issubclass(cls, loaded_type("numpy", "flatiter")):
        return _Iterator(operator.attrgetter("index"))
    if issubclass(cls, loaded_type("numpy", "broadcast")):
        return _Broadcast(operator.attrgetter("index"))
    if issubclass(cls, loaded_type("torch", "Tensor")) and tensors.is_ordinary(cls):
        return _Tensor()
    return _PLAIN if is_plain(cls) else _REDUCED
