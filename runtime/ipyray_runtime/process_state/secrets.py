"""Tells which of the values set in modules are credentials, which no sweep may write to disk."""

import re
import types
from typing import Any

from ipyray_runtime.process_state.edits.owners import has_plain_dict
from ipyray_runtime.record.redaction import redact
from ipyray_runtime.shipping.lookup import contents_of
from ipyray_runtime.shipping.types.missing import Missing

_NAME = re.compile(
    r"token(?!i[sz])|secret|passw|passphrase|credential|cookie|bearer|(?<![a-z])pwd"
    r"|(?<![a-z])auth(?!or(?!i[sz]))|(?<![a-z])(?:api|access|private)?key(?![a-z])",
    re.IGNORECASE,
)
_DEPTH = 5
_LONGEST = 10_000


def stand_in(label: str) -> Missing:
    """What is stored in a credential's place. The real one is sent beside it."""
    return Missing(
        f"{label} holds a credential, which is not stored with a sweep. Run the sweep's cell "
        "again, in a notebook that has set it."
    )


def is_credential(name: Any, value: Any, *, named: bool = False, depth: int = _DEPTH) -> bool:
    """Whether a value is or holds text under a name like `api_key`, or in a known form."""
    named = named or (type(name) is str and _NAME.search(name) is not None)
    cls = type(value)
    if issubclass(cls, (str, bytes)):
        text = value if isinstance(value, str) else ""
        return bool(value) and (named or (len(text) < _LONGEST and redact(text) != text))
    if not depth or issubclass(cls, (type, types.ModuleType, types.FunctionType)):
        return False
    items: list[tuple[Any, Any]] = []
    if issubclass(cls, (list, tuple, set, frozenset)):
        # As on a command line, an item may be named by the one before it.
        listed = list(value) if len(value) < _LONGEST else []
        items = list(zip([None, *listed], listed, strict=False))
    elif issubclass(cls, dict) or has_plain_dict(cls):
        items = list(dict.items(contents_of(value)))[:_LONGEST]
    return any(is_credential(*item, named=named, depth=depth - 1) for item in items)
