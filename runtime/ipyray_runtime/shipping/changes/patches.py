"""The changes that a reply makes to the notebook's own objects. They run in the kernel."""

import collections
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from ipyray_runtime.shipping.types import arrays, instances

# Attributes go first, since hashes depend on them; a class's own __setstate__ goes last,
# since it may read anything.
ATTRIBUTES, ITEMS, STATE = range(3)


class Patch(NamedTuple):
    """Calls `change(target, *arguments)`, where the target is the notebook's object."""

    stage: int
    change: Callable[..., Any]
    arguments: tuple[Any, ...]


def set_class(obj: Any, cls: type) -> None:
    object.__setattr__(obj, "__class__", cls)


def set_class_attributes(cls: type, changed: dict[str, Any], removed: list[str]) -> None:
    for name in removed:
        if name in vars(cls):
            type.__delattr__(cls, name)
    for name, value in changed.items():
        type.__setattr__(cls, name, value)


def set_special_attributes(obj: Any, changed: dict[str, Any]) -> None:
    for name, value in changed.items():
        setattr(obj, name, value)


def close(file: Any) -> None:
    file.close()


def advance(iterator: Any, steps: int | None) -> None:
    collections.deque(itertools.islice(iterator, steps), maxlen=0)


def set_state(obj: Any, state: Any, setter: Any, removed: list[str]) -> None:
    """Give an object its new state, the way that pickle would give it to a new one."""
    instances.set_attributes(obj, {}, removed)
    if state is None:
        return
    if setter is not None:
        setter(obj, state)
    elif hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)
    else:
        for attributes in state if isinstance(state, tuple) else (state,):
            instances.set_attributes(obj, attributes or {})


def refill(obj: Any, items: list[Any] | None, pairs: list[Any] | None) -> None:
    obj.clear()
    for item in items or ():
        obj.append(item)
    for key, value in pairs or ():
        obj[key] = value


def become(obj: Any, rebuilt: Any) -> None:
    """Give an object all that a rebuilt copy of it holds."""
    layout = instances.layout_of(type(rebuilt))
    if rebuilt is obj or layout is None:
        return
    if type(obj) is not type(rebuilt):
        set_class(obj, type(rebuilt))
    attributes = instances.attributes_of(rebuilt, layout)
    removed = instances.attributes_of(obj, layout).keys() - attributes.keys()
    instances.set_attributes(obj, attributes, removed)
    if layout.base in instances.CONTAINERS:
        instances.set_items(obj, layout.base, instances.items_of(rebuilt, layout.base))


def keeping(
    obj: Any, change: Any, arguments: tuple[Any, ...], attributes: list[str], keys: list[Any]
) -> None:
    """Make a change, except to these attributes and keys."""
    layout = instances.layout_of(type(obj))
    own = instances.attributes_of(obj, layout) if layout else {}
    items = {key: dict.__getitem__(obj, key) for key in keys if dict.__contains__(obj, key)}
    change(obj, *arguments)
    kept = {name: own[name] for name in attributes if name in own}
    instances.set_attributes(obj, kept, [name for name in attributes if name not in own])
    for key in keys:
        assert layout
        if key in items:
            layout.base.__setitem__(obj, key, items[key])
        else:
            layout.base.pop(obj, key, None)


def keeping_axes(frame: Any, change: Any, arguments: tuple[Any, ...], kept: list[bool]) -> None:
    """Change a pandas object. The axes that are `kept` only take their new names."""
    before = frame.axes
    change(frame, *arguments)
    for number, (old, new) in enumerate(zip(before, frame.axes, strict=True)):
        if kept[number] and old.equals(new):
            old.names = new.names
            frame._mgr.axes[frame._get_block_manager_axis(number)] = old


def set_array_layout(array: Any, dtype: Any, shape: Any, strides: Any) -> None:
    import numpy

    ndarray: Any = numpy.ndarray
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the cell has already been warned
        if array.dtype != dtype:
            ndarray.dtype.__set__(array, dtype)
        if array.shape != shape:
            ndarray.shape.__set__(array, shape)
        if array.strides != strides:
            ndarray.strides.__set__(array, strides)


def set_writeable(array: Any, writeable: bool) -> None:
    array.flags.writeable = writeable


def resize_array(array: Any, rebuilt: Any) -> None:
    array.resize(rebuilt.shape, refcheck=False)
    arrays.plain(array)[...] = rebuilt


def set_tensor_data(tensor: Any, data: Any) -> None:
    tensor.grad = None
    tensor.data = data


def set_gradient(tensor: Any, requires_grad: bool, grad: Any) -> None:
    if tensor.is_leaf:
        tensor.requires_grad_(requires_grad)
    elif not requires_grad:
        tensor.detach_()
    if grad is not None or tensor.is_leaf:
        tensor.grad = grad


def set_figure_state(figure: Any, state: dict[str, Any], removed: list[str]) -> None:
    """matplotlib's `__setstate__` would give the figure a new canvas, and a second window."""
    canvas = figure.canvas
    state.pop("_restore_to_pylab", None)
    set_state(figure, state, None, removed)
    figure.canvas = canvas
