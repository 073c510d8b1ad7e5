"""NumPy arrays: views stay views, and large data is never copied."""

import array
import mmap
import os
import sys
from pathlib import Path
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.shipping.context import Reduction, Sender
from ipyray_runtime.shipping.memory import Place, Span, Window, address_of

SMALL_BASE_BYTES = 4096
# An array that travels by its items leaves its memory map behind.
_LOCAL_ATTRIBUTES = ("_mmap",)


def plain(obj: Any) -> Any:
    """The same memory as a base-class array, so that no subclass's method runs."""
    ndarray = sys.modules["numpy"].ndarray
    return obj if type(obj) is ndarray else ndarray.view(obj, ndarray)


def address(obj: Any) -> int:
    return int(obj.ctypes.data)


def span_of(obj: Any, *, private: bool = False) -> Span:
    data = plain(obj)
    window = Window(address(data), data.shape, data.strides, data.itemsize)
    return Span(window, data, writable=data.flags.writeable, private=private)


def attributes(obj: Any) -> dict[str, Any]:
    found = getattr(obj, "__dict__", {})
    return {key: None if key in _LOCAL_ATTRIBUTES else value for key, value in found.items()}


def reduce_array(obj: Any, sender: Sender) -> Reduction:
    data = plain(obj)
    layout = (type(obj), data.dtype, data.shape, data.flags.writeable)
    state = attributes(obj) or None
    if sender.with_bases and not sender.seals and _is_mapped_file(obj):
        mode = "r" if obj.mode == "r" else "r+"
        order = "F" if data.flags.fnc else "C"
        return type(obj), (obj.filename, data.dtype, mode, obj.offset, data.shape, order)
    if not sender.seals and (found := _base(obj, data, sender)):
        return _view_of, (*found, data.strides, *layout), state, None, None, _set_attributes
    if data.dtype.hasobject:
        order = "F" if data.flags.fnc else "C"
        arguments = (type(obj), data.dtype, data.shape, order)
        contents = (items_of(data), data.flags.writeable, state)
        return _empty, arguments, contents, None, None, _fill
    span = span_of(data, private=sender.seals > 0) if data.nbytes else None
    owns = obj.flags.owndata and (data.flags.c_contiguous or data.flags.f_contiguous)
    return _from_place, (span, owns, *layout), state, None, None, _set_attributes


def _is_mapped_file(obj: Any) -> bool:
    """Whether an array is a whole `np.memmap` that another process can map by its path."""
    if not isinstance(obj, sys.modules["numpy"].memmap) or not isinstance(obj.base, mmap.mmap):
        return False
    if obj.mode == "c" or obj.filename is None or not Path(obj.filename).is_file():
        return False
    return not _was_replaced(obj.base, Path(obj.filename).stat())


def _was_replaced(mapping: mmap.mmap, named: os.stat_result) -> bool:
    """A map keeps its file open but does not tell which, so all open files are looked at."""
    opened = []
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):  # the one that listed them
            opened.append(os.fstat(int(descriptor.name)))
    alike = [status for status in opened if status.st_size == mapping.size()]
    is_open = any(os.path.samestat(status, named) for status in alike)
    return not is_open or any(status.st_nlink == 0 for status in alike)


def _base(obj: Any, data: Any, sender: Sender) -> tuple[Any, int] | None:
    """The object that a view should be rebuilt on, and the view's offset in it."""
    base = obj.base
    if base is None or id(base) in sender.handles or not data.nbytes or data.dtype.kind == "T":
        return None
    if type(base) is memoryview:
        base = base.obj
    if type(base) in (bytearray, array.array) and sender.with_bases:
        return (base, address(data) - address_of(base)) if _is_users(base, sender) else None
    if not isinstance(base, sys.modules["numpy"].ndarray):
        return None
    whole = plain(base)
    if not (whole.flags.c_contiguous or whole.flags.f_contiguous):
        return None
    wanted = id(base) in sender.numbered or (
        sender.with_bases
        and (whole.dtype.hasobject or whole.nbytes <= SMALL_BASE_BYTES or _is_mapped_file(base))
    )
    if not (wanted or whole.nbytes == data.nbytes) or data.flags.writeable > whole.flags.writeable:
        return None
    return base, address(data) - address(whole)


def _is_users(buffer: Any, sender: Sender) -> bool:
    # A large bytearray under an array is usually just the memory that the array arrived in.
    if id(buffer) in sender.numbered or memoryview(buffer).nbytes <= SMALL_BASE_BYTES:
        return True
    return any(value is buffer for value in list(sender.namespace.values()))


def items_of(data: Any) -> Any:
    """The items of an array that holds Python objects, in C order."""
    if data.dtype.names:
        return {name: data[name].copy() for name in data.dtype.names}
    return data.ravel().tolist()


def set_items(obj: Any, items: Any) -> None:
    import numpy

    data = plain(obj)
    if isinstance(items, dict):
        for name, column in items.items():
            data[name] = column
    elif data.dtype.kind == "O":
        data[...] = numpy.fromiter(items, object, len(items)).reshape(data.shape)
    else:
        data[...] = numpy.array(items, data.dtype).reshape(data.shape)


def _empty(cls: type, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    import numpy

    return numpy.ndarray.__new__(cls, shape, dtype, order=order)


def _fill(obj: Any, contents: tuple[Any, bool, dict[str, Any] | None]) -> None:
    items, writeable, state = contents
    if obj.flags.writeable:
        set_items(obj, items)
    obj.flags.writeable = writeable
    if state:
        _set_attributes(obj, state)


def _set_attributes(obj: Any, state: dict[str, Any]) -> None:
    vars(obj).update(state)


def _view_of(
    base: Any, offset: int, strides: Any, cls: Any, dtype: Any, shape: Any, writeable: bool
) -> Any:
    import numpy

    view = numpy.ndarray.__new__(cls, shape, dtype, base, offset, strides)
    if not writeable:
        view.flags.writeable = False
    return view


def _from_place(
    place: Place | None, owns: bool, cls: Any, dtype: Any, shape: Any, writeable: bool
) -> Any:
    import numpy

    if place is None:
        made = numpy.ndarray.__new__(cls, shape, dtype)
    else:
        block, offset, strides = place
        made = None
        if owns and not offset and Window(0, shape, (), dtype.itemsize).size == block.size:
            made = block.own(lambda: numpy.ndarray.__new__(cls, shape, dtype, strides=strides))
        if made is None:
            made = numpy.ndarray.__new__(cls, shape, dtype, block.memory(), offset, strides)
    if not writeable:
        made.flags.writeable = False
    return made
