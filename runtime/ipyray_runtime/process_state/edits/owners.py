"""Whose code a value is or holds, found without running any of it."""

import functools
import itertools
import sys
import types
from collections.abc import Iterable
from typing import Any

from ipyray_runtime.process_state import sources
from ipyray_runtime.shipping.lookup import contents_of, is_python_class
from ipyray_runtime.shipping.reducing import ATOMS, is_immutable
from ipyray_runtime.shipping.types.functions import cell_contents

# Stands for the notebook and its local modules.
USER = "__main__"
# What runs a notebook and a worker. Its modules are not watched, and its patches do not travel.
MACHINERY = frozenset(
    {"ipyray", "ipyray_runtime", "ipyray_lab", "ipyray_spares", "ray", "grpc", "google"}
    | {"IPython", "ipykernel", "ipywidgets", "anywidget", "comm", "traitlets", "zmq", "tornado"}
    | {"jupyter_client", "jupyter_core", "matplotlib_inline", "jedi", "parso", "debugpy"}
    | {"stack_data", "executing", "asttokens", "pure_eval", "pygments", "cloudpickle", "tblib"}
    | {"__main__", "__mp_main__", "__future__"}
)
_MAX_ITEMS = 200


def package_of(value: Any) -> str:
    """Of a function or class, or of the class of anything else."""
    cls = type(value)
    if cls is types.FunctionType:
        scope = value.__globals__
    elif cls is types.MethodType:
        return package_of(value.__func__)
    else:
        name = vars(type)["__module__"].__get__(value if issubclass(cls, type) else cls)
        module = sys.modules.get(name) if type(name) is str else None
        scope = contents_of(module) if isinstance(module, types.ModuleType) else {}
    return USER if sources.is_users(scope) else str(scope.get("__name__")).partition(".")[0]


def packages_in(value: Any, depth: int = 2) -> set[str]:
    if type(value) in ATOMS:
        return set()
    parts = itertools.islice(_parts(value), _MAX_ITEMS) if depth else ()
    return {package_of(value)}.union(*(packages_in(part, depth - 1) for part in parts))


def _parts(value: Any) -> Iterable[Any]:
    cls = type(value)
    if cls is types.FunctionType:
        return [it for cell in value.__closure__ or () for it in cell_contents(cell)]
    if cls in (types.MethodType, staticmethod, classmethod):
        return [value.__func__]
    if cls is property:
        return [value.fget, value.fset]
    if cls is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if cls in (list, tuple, set, frozenset):
        return list(value)
    if issubclass(cls, (type, types.ModuleType)):
        return ()
    return list(dict.values(contents_of(value))) if cls is dict or has_plain_dict(cls) else ()


def has_plain_dict(cls: type) -> bool:
    """Whether an instance's attributes can be read: a proxy may compute its `__dict__`."""
    found = next((vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base)), None)
    plain = isinstance(found, types.GetSetDescriptorType | types.MemberDescriptorType)
    known = is_python_class(cls) or cls.__module__ in ("types", "functools")
    return plain and known and not issubclass(cls, (list, set))


def is_data(value: Any, depth: int = 3) -> bool:
    """Whether a value is what settings are made of: numbers, text, paths and names of code."""
    cls: type = type(value)
    if cls is dict or cls in (list, tuple, set, frozenset):
        items = [*value, *value.values()] if cls is dict else list(value)
        return bool(depth) and all(is_data(item, depth - 1) for item in items)
    return issubclass(cls, (type, types.FunctionType)) or is_immutable(cls)
