"""Watchers for objects whose whole state can be read and written directly."""

import operator
import types
from typing import Any, NamedTuple

from ipyray_runtime.shipping.changes import patches
from ipyray_runtime.shipping.changes.patches import ATTRIBUTES, ITEMS, STATE, Patch
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.payload import digest_of
from ipyray_runtime.shipping.types import arrays, classes, functions, instances, tensors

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


class ClassWatcher(Watcher):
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


class FunctionWatcher(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot([obj.__code__, *functions.state_of(obj).values()], dict(vars(obj)))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        found = _attribute_patches(change)
        if change.items_differ:
            special = {"__code__": obj.__code__, **functions.state_of(obj)}
            found.append(Patch(ATTRIBUTES, patches.set_special_attributes, (special,)))
        return found


class CellWatcher(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot(functions.cell_contents(obj))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        return [Patch(ATTRIBUTES, functions.fill_cell, (change.after.items,))]


class BytesWatcher(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot([], facts=digest_of(obj))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch]:
        return [Patch(ATTRIBUTES, operator.setitem, (slice(None), obj[:]))]


class ArrayWatcher(Watcher):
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


class TensorWatcher(Watcher):
    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        if tensors.is_dense(obj):
            memory = (obj.device, obj.data_ptr(), obj.untyped_storage().nbytes())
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
