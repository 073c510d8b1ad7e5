"""For each kind of object: what to remember about it, and the patches for a change to it."""

import array
import enum
import functools
import io
import operator
import types
import weakref

from ipyray_runtime.shipping.changes.watchers import direct, iterators, libraries, reduced
from ipyray_runtime.shipping.lookup import loaded_type, per_class
from ipyray_runtime.shipping.reducing import is_immutable, is_plain
from ipyray_runtime.shipping.types import instances, tensors
from ipyray_runtime.shipping.types.missing import Missing

PLAIN, _REDUCED = direct.Watcher(), reduced.ReducedWatcher()
_BY_TYPE: dict[type, direct.Watcher | None] = {
    **iterators.iterator_watchers(),
    types.FunctionType: direct.FunctionWatcher(),
    types.CellType: direct.CellWatcher(),
    bytearray: direct.BytesWatcher(),
    array.array: direct.BytesWatcher(),
    io.StringIO: reduced.MemoryFileWatcher(),
    io.BytesIO: reduced.MemoryFileWatcher(),
    type(functools.cache(len)): libraries.CacheWatcher(),
    **dict.fromkeys(weakref.ProxyTypes),
    Missing: None,
    object: None,
    types.MethodType: None,
    memoryview: None,
}

_BY_BASE = (
    ("numpy", "ndarray", direct.ArrayWatcher()),
    ("numpy", "flatiter", iterators.IteratorWatcher(operator.attrgetter("index"))),
    ("numpy", "broadcast", iterators.BroadcastWatcher(operator.attrgetter("index"))),
    ("matplotlib.figure", "Figure", reduced.FigureWatcher()),
    ("pandas.core.generic", "NDFrame", libraries.FrameWatcher()),
    ("decimal", "Context", reduced.DecimalContextWatcher()),
)


@per_class
def watcher_for(cls: type) -> direct.Watcher | None:
    if cls in _BY_TYPE:
        return _BY_TYPE[cls]
    if issubclass(cls, type):
        return direct.ClassWatcher()
    if is_immutable(cls):
        return None
    if issubclass(cls, enum.Enum) and instances.layout_of(cls):
        return PLAIN
    for module, name, watcher in _BY_BASE:
        if issubclass(cls, loaded_type(module, name)):
            return watcher
    if issubclass(cls, loaded_type("torch", "Tensor")):
        return direct.TensorWatcher() if tensors.is_ordinary(cls) else reduced.LazyTensorWatcher()
    return PLAIN if is_plain(cls) else _REDUCED
