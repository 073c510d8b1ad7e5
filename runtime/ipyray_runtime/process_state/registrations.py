"""Packs registered environments, which may hold the notebook's classes."""

import functools
import pickle
import sys
from typing import Any, NoReturn

from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.process_state.pieces import flatten, restore
from ipyray_runtime.process_state.setting import Absent, Values

# The names of the two settings.
GYMNASIUM, TUNE = "gymnasium", "tune"

# The first byte of packed registrations that hold the user's objects. Those can change while
# the registrations stay equal, and loading them defines globals, so they are never cached.
_SHIPPED = b"S"
_NAMED = b"N"


def modules() -> set[str]:
    """The modules that gymnasium's registrations name."""
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    entries = (spec.entry_point for spec in registry.values())
    return {
        entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "")
        for entry in entries
    }


def _refuse(message: str, /, **_: object) -> NoReturn:
    raise NotSerializable(message)


def _is_plain(fields: dict[str, Any]) -> bool:
    values = (fields["entry_point"], fields.get("vector_entry_point"), *fields["kwargs"].values())
    plain = all(isinstance(value, (str, int, float, type(None))) for value in values)
    return plain and not fields.get("additional_wrappers")


def pack(specs: Any, namespace: dict[str, Any]) -> bytes:
    """Notebook classes go as shipped values do, so that they keep their identity."""
    named, shipped = {}, {}
    for name, fields in specs.items():
        if fields is Absent.KEY or _is_plain(fields):
            named[name] = fields
            continue
        label = f"the environment {name}"
        try:
            payload = shipping.dumps(fields, namespace, label=label)
        except NotSerializable as error:
            # Only a cell that makes this environment should fail.
            payload = shipping.dumps(
                {"entry_point": functools.partial(_refuse, str(error))}, namespace, label=label
            )
        shipped[name] = flatten(payload)
    return (_SHIPPED if shipped else _NAMED) + pickle.dumps((named, shipped))


def unpack(data: bytes, namespace: dict[str, Any]) -> Values:
    named, shipped = pickle.loads(data[1:])
    loaded = {name: shipping.loads(restore(it), namespace) for name, it in shipped.items()}
    return {**named, **loaded}


def holds_objects(data: bytes) -> bool:
    return data.startswith(_SHIPPED)
