"""Chooses how each object is taken apart. Sending and fingerprinting share this choice."""

import copyreg
import enum
import importlib
import operator
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, KeysView, Mapping
from typing import Any

import cloudpickle

from ipyray_runtime.shipping.context import Call, NotKept, Reduction, Refusal, Sender
from ipyray_runtime.shipping.lookup import (
    forget_all,
    is_importable,
    loaded_type,
    per_class,
    travels_by_value,
)
from ipyray_runtime.shipping.types import (
    arrays,
    classes,
    expressions,
    frames,
    instances,
    numpy_objects,
    optimizers,
    standard,
    tensors,
)
from ipyray_runtime.shipping.types.standard import Reducer

SCALARS = frozenset({type(None), bool, int, float, complex})
ATOMS = SCALARS | {str, bytes}

_IMMUTABLE = (
    ("builtins", "range slice frozenset ellipsis NotImplementedType builtin_function_or_method"),
    ("builtins", "code method_descriptor wrapper_descriptor getset_descriptor member_descriptor"),
    ("datetime", "date time datetime timedelta timezone"),
    ("decimal", "Decimal"),
    ("fractions", "Fraction"),
    ("pathlib", "PosixPath WindowsPath PurePosixPath PureWindowsPath"),
    ("re", "Pattern Match"),
    ("uuid", "UUID"),
    ("pandas", "Timestamp Timedelta Period Interval"),
    ("torch", "dtype device Size layout"),
)
_IMMUTABLE_NAMES = {(module, name) for module, names in _IMMUTABLE for name in names.split()}
_STREAMS = ("stdout", "stderr", "stdin", "__stdout__", "__stderr__", "__stdin__")
_LIBRARY_PATHS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@per_class
def is_immutable(cls: type) -> bool:
    """Whether instances have no identity worth keeping, and no state to watch."""
    if (str(cls.__module__).partition(".")[0], cls.__name__) in _IMMUTABLE_NAMES:
        return True
    if issubclass(cls, tuple):
        return cls.__dictoffset__ == 0
    if issubclass(cls, (loaded_type("numpy", "generic"), loaded_type("numpy", "dtype"))):
        return cls.__name__ != "VoidDType"  # whose field names can be set
    return cls in ATOMS or (issubclass(cls, enum.Enum) and is_importable(cls))


def in_library(module: str) -> bool:
    if module == "__main__" or module not in sys.modules:
        return False
    path = getattr(sys.modules[module], "__file__", None) or ""
    return module in sys.builtin_module_names or path.startswith(_LIBRARY_PATHS)


@per_class
def _library_instances(cls: type) -> dict[int, tuple[str, str]]:
    """The instances of a class that its own library holds as globals, such as `os.environ`."""
    home = str(cls.__module__)
    found: dict[int, tuple[str, str]] = {}
    if home in ("builtins", "__main__"):
        return found
    for name in (home, home.partition(".")[0]):
        if in_library(name):
            for key, value in list(vars(sys.modules[name]).items()):
                if type(value) is cls:
                    found.setdefault(id(value), (name, key))
    return found


def global_name(obj: Any) -> tuple[str, str] | None:
    """Where to find an object of which each process has its own."""
    cls: type = type(obj)
    name = _library_instances(cls).get(id(obj))
    if name and getattr(sys.modules.get(name[0]), name[1], None) is obj:
        return name
    if _is_stream(cls):
        return next((("sys", name) for name in _STREAMS if getattr(sys, name) is obj), None)
    return None


def library_ids(cls: type) -> KeysView[int]:
    """Among which are all those instances of a class that have a `global_name`."""
    streams = [getattr(sys, name) for name in _STREAMS] if _is_stream(cls) else []
    return (dict.fromkeys(map(id, streams)) | _library_instances(cls)).keys()


@per_class
def _is_stream(cls: type) -> bool:
    return hasattr(cls, "flush") and hasattr(cls, "write")


def find_global(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _reduce_class(cls: type, sender: Sender) -> Reduction | None:
    if type(cls) in copyreg.dispatch_table:  # the metaclass says how its classes are made
        reduction = copyreg.dispatch_table[type(cls)](cls)
        return reduction if isinstance(reduction, tuple) else None
    if travels_by_value(cls):
        return classes.reduce_class(cls, sender)
    sender.modules.add(cls.__module__)
    if is_importable(cls):
        return None
    # Types such as NoneType and FunctionType, which no module holds under their own names.
    name = next((name for name, value in vars(types).items() if value is cls), None)
    return None if name is None else (find_global, ("types", name))


def _note_random_generator(generator: Any, sender: Sender) -> None:
    sender.has_generator = True


def _refuse_runaway(obj: Any, sender: Sender) -> None:
    raise Refusal(instances.runaway_message(type(obj).__qualname__))


# The first row whose class is a base of the object's decides. None leaves the object to pickle.
_BY_BASE: tuple[tuple[str, str, Reducer | None], ...] = (
    ("builtins", "type", _reduce_class),
    ("types", "ModuleType", standard.reduce_module),
    ("enum", "Enum", classes.reduce_member),
    ("builtins", "BaseException", standard.reduce_exception),
    ("decimal", "Context", standard.reduce_decimal_context),
    ("multiprocessing.connection", "Connection", standard.reduce_pipe),
    ("random", "Random", _note_random_generator),
    ("numpy.ma.core", "MaskedConstant", None),
    ("numpy", "ndarray", arrays.reduce_array),
    ("numpy", "dtype", numpy_objects.reduce_dtype),
    ("numpy", "void", numpy_objects.reduce_record),
    ("numpy", "ufunc", numpy_objects.reduce_ufunc),
    ("numpy", "flatiter", numpy_objects.reduce_flat_iterator),
    ("numpy", "broadcast", numpy_objects.reduce_broadcast),
    ("numpy", "busdaycalendar", numpy_objects.reduce_calendar),
    ("numpy.lib.npyio", "NpzFile", numpy_objects.reduce_archive),
    ("numpy.random", "Generator", _note_random_generator),
    ("numpy.random", "RandomState", _note_random_generator),
    ("numpy.random", "BitGenerator", _note_random_generator),
    ("torch", "Tensor", tensors.reduce_tensor),
    ("torch", "UntypedStorage", tensors.reduce_storage),
    ("torch", "TypedStorage", tensors.reduce_storage),
    ("torch", "Generator", _note_random_generator),
    ("torch.optim", "Optimizer", optimizers.reduce_optimizer),
    ("pandas._libs.internals", "Block", frames.reduce_block),
    ("sympy", "Basic", expressions.reduce_expression),
)


_of_libraries: dict[type, Callable[[Any], Reduction | None]] = {}


def add_library_reducers(reducers: Mapping[type, Callable[[Any], Reduction | None]]) -> None:
    _of_libraries.update(reducers)
    forget_all(_library_reducer)


@per_class
def _library_reducer(cls: type) -> Callable[[Any], Reduction | None] | None:
    return next((_of_libraries[base] for base in cls.__mro__ if base in _of_libraries), None)


@per_class
def _reducer_for(cls: type) -> Reducer | None:
    if cls in standard.REDUCERS:
        return standard.REDUCERS[cls]
    if frames.is_sealed(cls):
        return frames.reduce_sealed
    for module, name, reducer in _BY_BASE:
        if issubclass(cls, loaded_type(module, name)):
            return reducer
    layout = instances.layout_of(cls)
    if layout is None or is_immutable(cls) or cls in cloudpickle.Pickler.dispatch_table:
        return None
    # ipyray can load a plain instance safely, but `copy` and Ray cannot: tell those who can fix it.
    if not (layout.plain and in_library(str(cls.__module__))) and instances.runs_away(cls):
        return _refuse_runaway
    return instances.reduce_instance if layout.plain else None


def reduce(obj: Any, sender: Sender) -> Reduction | None:
    """How ipyray takes an object apart, or None where that is left to pickle."""
    cls: type = type(obj)
    if cls is Call:
        return obj.__reduce__()  # type: ignore[no-any-return]
    if cls is NotKept:
        return operator.getitem, ((obj.value if sender.with_bases or sender.watching else None,), 0)
    if cls in sender.reducers:
        return sender.reducers[cls](obj)
    if name := global_name(obj):
        sender.modules.add(name[0])
        return find_global, name
    if (own := _library_reducer(cls)) and not sender.as_released and (reduction := own(obj)):
        return reduction
    reducer = _reducer_for(cls)
    return reducer(obj, sender) if reducer else None


def full_reduction(obj: Any, sender: Sender) -> Reduction:
    """All six parts of the reduction that a pickle of the object would use."""
    reduction: Any = reduce(obj, sender)
    if reduction is None:
        registered = cloudpickle.Pickler.dispatch_table.get(type(obj))
        reduction = registered(obj) if registered else obj.__reduce_ex__(5)
    if isinstance(reduction, str):
        reduction = (str, (reduction,))
    return (*reduction, None, None, None, None)[:6]


class ValuePickler(pickle.Pickler):
    """A pickler with ipyray's reducers, and cloudpickle's for the types that they leave out."""

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self, file: Any, sender: Sender) -> None:
        super().__init__(file, 5)
        self.sender = sender

    def reducer_override(self, obj: Any) -> Any:
        return reduce(obj, self.sender) or NotImplemented


def is_plain(cls: type) -> bool:
    """Whether instances travel as exactly their items and attributes."""
    return _reducer_for(cls) is instances.reduce_instance and not _library_reducer(cls)


def is_left_to_pickle(cls: type) -> bool:
    return not (_reducer_for(cls) or _library_reducer(cls) or cls in ValuePickler.dispatch_table)
