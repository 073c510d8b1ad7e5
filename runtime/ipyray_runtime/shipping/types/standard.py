"""Standard-library objects that pickle refuses, or copies so that they behave differently."""

import copyreg
import functools
import gc
import importlib
import io
import operator
import os
import re
import struct
import sys
import types
import typing
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from ipyray_runtime.shipping.context import Call, Reduction, Refusal, Sender
from ipyray_runtime.shipping.lookup import is_importable
from ipyray_runtime.shipping.memory import address_of
from ipyray_runtime.shipping.types import functions, generators, instances

Reducer = Callable[[Any, Sender], Reduction | None]


def _dict_view(method: str) -> Reducer:
    def reduce(view: Any, sender: Sender) -> Reduction:
        mapping = next(held for held in gc.get_referents(view) if isinstance(held, dict))
        return _view_of, (OrderedDict if "odict" in type(view).__name__ else dict, method, mapping)

    return reduce


def _view_of(base: type, method: str, mapping: Any) -> Any:
    return getattr(base, method)(mapping)


def _mapping_proxy(proxy: Any, sender: Sender) -> Reduction:
    return _make_proxy, (gc.get_referents(proxy)[0],)


def _make_proxy(mapping: Any) -> Any:
    return types.MappingProxyType(mapping)


def _method(method: Any, sender: Sender) -> Reduction:
    owner, function = method.__self__, method.__func__
    name = getattr(function, "__name__", "")
    if isinstance(function, types.FunctionType):
        holder = owner if isinstance(owner, type) else type(owner)
        # A class that travels by value may still be empty when its method is loaded.
        by_name = is_importable(holder) and not is_importable(function)
        found = getattr(holder, name, None) if by_name else None
        if getattr(found, "__func__", found) is not function:
            return _make_method, (function, owner)
    return getattr, (owner, name)


def _make_method(function: Any, owner: Any) -> Any:
    return types.MethodType(function, owner)


def _memoryview(view: memoryview, sender: Sender) -> Reduction:
    source: Any = view.obj
    if view.readonly and isinstance(source, bytes):
        return _make_memoryview, (view.tobytes(), 0, view.nbytes, view.format, view.shape, True)
    if not view.c_contiguous or not memoryview(source).c_contiguous:
        raise Refusal("it is a memoryview with gaps. Use the object that it views, or bytes().")
    whole = view.nbytes in (0, memoryview(source).nbytes)
    if view.readonly and not whole:
        raise Refusal("it is a read-only slice of a buffer. Use the buffer, or bytes().")
    start = 0 if whole else address_of(view) - address_of(source)
    return _make_memoryview, (source, start, view.nbytes, view.format, view.shape, view.readonly)


def _make_memoryview(
    source: Any, start: int, size: int, code: Any, shape: Any, readonly: bool
) -> memoryview:
    view = memoryview(source)
    if (view.nbytes, view.format, view.shape) != (size, code, shape):
        view = view.cast("B")[start : start + size]
        view = view.cast(code, shape) if size else view
    return view.toreadonly() if readonly else view


def _weak_reference(reference: Any, sender: Sender) -> Reduction:
    target = reference()
    return weakref.ref, (Call(set, ()) if target is None else target,)


def _weak_proxy(proxy: Any, sender: Sender) -> Reduction | None:
    if sender.as_released:
        return None
    try:
        # A proxy passes on every lookup, and a method is bound to what it was found on.
        method: Any = proxy.mro if isinstance(proxy, type) else proxy.__reduce_ex__
        target = method.__self__
    except ReferenceError:
        target = Call(set, ())
    return weakref.proxy, (target,)


def _weak_mapping(mapping: Any, sender: Sender) -> Reduction:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _memory_file(file: Any, sender: Sender) -> Reduction | None:
    return (_closed, (type(file),)) if file.closed else None


def _closed(cls: type) -> Any:
    file = cls()
    file.close()
    return file


def _file(file: Any, sender: Sender) -> Reduction:
    if file.closed and hasattr(file, "mode"):  # as `with open(path) as file:` leaves behind
        raw = isinstance(file, io.FileIO)
        return _closed_file, (file.name, file.mode, getattr(file, "encoding", None), raw)
    # cloudpickle would turn a file that is open for reading into a StringIO.
    raise Refusal("it is an open file. Open it in the cell that uses it, or pass its path.")


def _closed_file(name: Any, mode: str, encoding: str | None, raw: bool) -> Any:
    def open_nothing(path: str, flags: int) -> int:
        return os.open(os.devnull, os.O_RDWR)

    path = os.devnull if isinstance(name, int) else name
    with open(path, mode, 0 if raw else -1, encoding, opener=open_nothing) as file:
        return file


def _cached_property(descriptor: Any, sender: Sender) -> Reduction:
    state = {name: value for name, value in vars(descriptor).items() if name != "lock"}
    return type(descriptor), (descriptor.func,), state


def _match(match: Any, sender: Sender) -> Reduction:
    """A match is found again, in whichever way gives the same groups."""
    for method in ("search", "match", "fullmatch"):
        for start in (match.pos, match.start()):
            again = getattr(match.re, method)(match.string, start, match.endpos)
            if again and again.regs == match.regs:
                return getattr(match.re, method), (match.string, start, match.endpos)
    raise Refusal("it is a regular expression's match. Use its group() or span().")


def _new_type(alias: Any, sender: Sender) -> Reduction | None:
    if is_importable(alias):
        return None
    return typing.NewType, (alias.__qualname__, alias.__supertype__), dict(vars(alias))


def _type_parameter(parameter: Any, sender: Sender) -> Reduction | None:
    if parameter.__module__ != "__main__":
        return None
    return _make_parameter, (type(parameter), parameter.__name__)


def _make_parameter(kind: Any, name: str) -> Any:
    parameter = kind(name)
    parameter.__module__ = "__main__"
    return parameter


def reduce_exception(error: BaseException, sender: Sender) -> Reduction | None:
    """Pickle calls `cls(*error.args)`, which fails when `__init__` takes other arguments."""
    cls = type(error)
    if cls in copyreg.dispatch_table or instances.reduces_itself(cls):
        return None
    reduction: Any = error.__reduce__()
    make, arguments, *state = reduction
    return (_make_exception, (cls, arguments), *state) if make is cls else None


def _make_exception(cls: Any, arguments: tuple[Any, ...]) -> Any:
    base: Any = next(
        ancestor
        for ancestor in cls.__mro__
        if issubclass(ancestor, BaseException)
        and not isinstance(ancestor.__init__, types.FunctionType)
        and not isinstance(ancestor.__new__, types.FunctionType)
    )
    error = base.__new__(cls, *arguments)
    base.__init__(error, *arguments)
    return error


def reduce_decimal_context(context: Any, sender: Sender) -> Reduction | None:
    """The context that is in force stands for the one in force on the other side."""
    current = sys.modules["decimal"].getcontext
    return (current, ()) if sender.with_bases and context is current() else None


def reduce_pipe(pipe: Any, sender: Sender) -> Reduction:
    if not pipe.closed:  # its number would be that of some other file, which it would close
        raise Refusal("it is an open pipe. Make it in the cell that uses it.")
    return instances.reduce_instance(pipe, sender)


def reduce_module(module: Any, sender: Sender) -> Reduction | None:
    name = module.__name__
    if sys.modules.get(name) is not module:
        return None
    sender.modules.add(name)
    sender.packages.add(name)
    return importlib.import_module, (name,)


REDUCERS: dict[type, Reducer] = {
    **{
        type(getattr(mapping, method)()): _dict_view(method)
        for mapping in (dict[str, Any](), OrderedDict[str, Any]())
        for method in ("keys", "values", "items")
    },
    **dict.fromkeys(
        (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO),
        _file,
    ),
    io.StringIO: _memory_file,
    io.BytesIO: _memory_file,
    types.MappingProxyType: _mapping_proxy,
    types.MethodType: _method,
    types.FunctionType: functions.reduce_function,
    types.GeneratorType: generators.reduce_generator,
    types.CodeType: functions.reduce_code,
    types.CellType: functions.reduce_cell,
    type(functools.cache(len)): functions.reduce_cached,
    functools.cached_property: _cached_property,
    memoryview: _memoryview,
    weakref.ref: _weak_reference,
    **dict.fromkeys(weakref.ProxyTypes, _weak_proxy),
    weakref.WeakKeyDictionary: _weak_mapping,
    weakref.WeakValueDictionary: _weak_mapping,
    re.Match: _match,
    struct.Struct: lambda layout, sender: (struct.Struct, (layout.format,)),
    typing.NewType: _new_type,
    typing.ParamSpec: _type_parameter,
    typing.TypeVarTuple: _type_parameter,
    typing.ForwardRef: lambda name, sender: (typing.ForwardRef, (name.__forward_arg__,)),
    super: lambda proxy, sender: (operator.call, (super, proxy.__thisclass__, proxy.__self__)),
}
