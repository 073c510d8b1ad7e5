"""For each kind of object: what to remember about it, and the patches for a change to it."""

import array
import enum
import io
import operator
import types

from ipyray_runtime.shipping.changes.watchers.direct import (
    ArrayWatcher,
    BytesWatcher,
    CellWatcher,
    ClassWatcher,
    FunctionWatcher,
    TensorWatcher,
    Watcher,
)
from ipyray_runtime.shipping.changes.watchers.iterators import (
    BroadcastWatcher,
    IteratorWatcher,
    iterator_watchers,
)
from ipyray_runtime.shipping.changes.watchers.reduced import (
    DecimalContextWatcher,
    FigureWatcher,
    LazyTensorWatcher,
    MemoryFileWatcher,
    ReducedWatcher,
)
from ipyray_runtime.shipping.lookup import loaded_type, per_class
from ipyray_runtime.shipping.reducing import is_immutable, is_plain
from ipyray_runtime.shipping.types import instances, tensors

_PLAIN, _REDUCED = Watcher(), ReducedWatcher()
_BY_TYPE: dict[type, Watcher | None] = {
    **iterator_watchers(),
    types.FunctionType: FunctionWatcher(),
    types.CellType: CellWatcher(),
    bytearray: BytesWatcher(),
    array.array: BytesWatcher(),
    io.StringIO: MemoryFileWatcher(),
    io.BytesIO: MemoryFileWatcher(),
    object: None,
    types.MethodType: None,
    memoryview: None,
}

_BY_BASE = (
    ("numpy", "ndarray", ArrayWatcher()),
    ("numpy", "flatiter", IteratorWatcher(operator.attrgetter("index"))),
    ("numpy", "broadcast", BroadcastWatcher(operator.attrgetter("index"))),
    ("matplotlib.figure", "Figure", FigureWatcher()),
    ("decimal", "Context", DecimalContextWatcher()),
)


@per_class
def watcher_for(cls: type) -> Watcher | None:
    if cls in _BY_TYPE:
        return _BY_TYPE[cls]
    if issubclass(cls, type):
        return ClassWatcher()
    if is_immutable(cls):
        return None
    if issubclass(cls, enum.Enum) and instances.layout_of(cls):
        return _PLAIN
    for module, name, watcher in _BY_BASE:
        if issubclass(cls, loaded_type(module, name)):
            return watcher
    if issubclass(cls, loaded_type("torch", "Tensor")):
        return TensorWatcher() if tensors.is_ordinary(cls) else LazyTensorWatcher()
    return _PLAIN if is_plain(cls) else _REDUCED
