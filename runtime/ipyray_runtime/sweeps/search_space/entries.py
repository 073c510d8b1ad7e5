"""How the value of a dimension is written down where only JSON fits.

An entry is None, a bool, a number or a string as it is; `{"literal": "(64, 64)"}` for containers
of those; or `{"label": "ReLU"}` for any other object, to which a trial adds the "file" that
holds the object and its "index" among the choices. A choice that has ranges inside also gets
"drawn": the entry of what it became.
"""

import ast
import math
import re
from typing import Any

Entry = Any
Plain = str | float | bool | None

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LONGEST_LABEL = 120
_MOST_ITEMS = 200


def unwrap(value: Any) -> Any:
    """A NumPy or torch scalar as Python's own; anything else unchanged."""
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and not shape and hasattr(value, "item"):
        return value.item()
    return value


def entry_of(value: Any) -> Entry:
    value = unwrap(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if _is_literal(value, depth=0):
        return {"literal": repr(value)}
    return {"label": label_of(value)}


def label_of(value: Any) -> str:
    """A short name that is the same in every process."""
    name = getattr(value, "__name__", None) if callable(value) else None
    text = name if isinstance(name, str) else " ".join(without_addresses(repr(value)).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def is_opaque(entry: Entry) -> bool:
    return isinstance(entry, dict) and "label" in entry


def same(first: Entry, second: Entry) -> bool:
    if is_opaque(first) and is_opaque(second):
        return bool(first["label"] == second["label"])
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)


def shown(entry: Entry) -> Plain:
    """What a table shows."""
    plain: Plain = entry.get("literal") or entry["label"] if isinstance(entry, dict) else entry
    return plain


def value_of(entry: Entry) -> Any:
    """The value itself, or the label of an object that only its file holds."""
    if isinstance(entry, dict) and "literal" in entry:
        return ast.literal_eval(entry["literal"])
    return shown(entry)


def _is_literal(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind not in (tuple, list, dict):
        return value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value))
    if depth > 8 or len(value) > _MOST_ITEMS:
        return False
    items = [*value, *value.values()] if kind is dict else value
    return all(_is_literal(item, depth + 1) for item in items)
