"""The object that an actor's handle reaches, and what can be said of it."""

import ast
import inspect
import json
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import ignored, suppress

_DOC_CHARACTERS = 4000
# The special methods that a handle passes on.
_PASSED_ON = ("__len__", "__getitem__", "__setitem__")


class Variables:
    """The cell's own functions and variables, as attributes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def target_of(source: str, value: object, namespace: dict[str, Any]) -> object:
    """The cell's last expression, an instance of its last class, or else its variables."""
    if value is not None:
        return value
    body = ast.parse(source).body
    if not (body and isinstance(body[-1], ast.ClassDef)):
        return Variables(namespace)
    name = body[-1].name
    try:
        inspect.signature(namespace[name]).bind()
    except TypeError as error:
        raise IpyrayError(
            f"`{name}` needs arguments ({error}): end the cell with a line such as `{name}(...)`"
        ) from None
    except ValueError:
        ignored()  # a built-in base has no signature
    return namespace[name]()


def state_of(target: object) -> dict[str, Any]:
    """What `--keep-state` carries over: attributes, but not a cell's code or imports."""
    if isinstance(target, Variables):
        return {
            name: value
            for name, value in vars(target).items()
            if not (name.startswith("__") or _is_code(value))
        }
    slots = [
        name
        for cls in type(target).__mro__
        for name, member in vars(cls).items()
        if inspect.ismemberdescriptor(member)
        and not name.startswith("__")
        and hasattr(target, name)
    ]
    return {**getattr(target, "__dict__", {}), **{name: getattr(target, name) for name in slots}}


def restore_state(target: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        if inspect.ismemberdescriptor(getattr(type(target), name, None)):
            object.__setattr__(target, name, value)
        elif hasattr(target, "__dict__"):
            vars(target)[name] = value


def is_method(member: object) -> bool:
    """Called in the actor, where any other attribute is copied to the caller."""
    return inspect.isroutine(member) or (callable(member) and hasattr(member, "__wrapped__"))


def interface_of(target: object, owned: Iterable[str]) -> str:
    """JSON from which a handle completes names and shows help, without a call."""
    methods, attributes = {}, []
    variables = isinstance(target, Variables)
    for name in list(vars(target)) if variables else dir(target):
        # Statically, since a property may be slow or have effects.
        member = inspect.getattr_static(target, name, None)
        special = name.startswith("__") and name not in _PASSED_ON
        if special or name == "get_ipython" or isinstance(member, ModuleType):
            continue
        if is_method(member) and not inspect.isdatadescriptor(member) and _binds(member):
            methods[name] = _help(getattr(target, name))
        else:
            attributes.append(name)
    return json.dumps(
        {
            "type": "" if variables else type(target).__name__,
            "doc": "" if variables else (inspect.getdoc(type(target)) or "")[:_DOC_CHARACTERS],
            "methods": methods,
            "attributes": attributes,
            "owned": sorted(owned),
        }
    )


def _binds(member: object) -> bool:
    # A cached_property passes for a routine, and reading it would compute it.
    return callable(member) or isinstance(member, classmethod | staticmethod)


def _help(method: Any) -> dict[str, str]:
    signature = "(...)"
    with suppress(TypeError, ValueError):
        signature = str(inspect.signature(method))
    return {"signature": signature, "doc": (inspect.getdoc(method) or "")[:_DOC_CHARACTERS]}


def _is_code(value: object) -> bool:
    return is_method(value) or isinstance(value, type | ModuleType)
