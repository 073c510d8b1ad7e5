"""Turns what a trial reports into flat JSON."""

import json
import math
import numbers
import reprlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_LONGEST_TEXT = 10_000
_MOST_KEYS = 2_000
_DEEPEST = 16
_LONGEST_ATTRIBUTE = 100_000


def flatten(reported: Mapping[Any, Any], *objectives: str) -> dict[str, Any]:
    """Nested keys are joined with "/", as in Ray Tune. The `objectives` must be numbers."""
    flat: dict[str, Any] = {}
    for key, value in _leaves(reported, "", 0):
        flat[key] = _plain(value)
        if len(flat) > _MOST_KEYS:
            raise ValueError(f"a report can hold at most {_MOST_KEYS} values")
        if key in objectives and value is not None and number(value) is None:
            raise TypeError(
                f"`{key}` must be one number, but this is the {type(value).__name__} "
                f"{reprlib.repr(value)}"
            )
    return {key: value for key, value in flat.items() if value is not None}


def number(value: Any) -> float | None:
    """Python's, NumPy's or torch's scalar, or an array of one element; otherwise None.

    An integer that no float can hold is infinite.
    """
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return math.inf if value > 0 else -math.inf
    if type(value) in (float, int, bool):
        plain: float = value
        return plain
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and math.prod(shape) == 1 and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, numbers.Integral):
        return value if isinstance(value, bool) else int(value)
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return float(value)  # type: ignore[arg-type]
    return None


def attribute(value: Any) -> Any:
    """A user attribute as JSON has it. An object, or a large value, becomes a short text."""

    def plain(inner: Any) -> Any:
        return inner.tolist() if hasattr(inner, "tolist") else reprlib.repr(inner)

    text = json.dumps(value, default=plain, skipkeys=True)
    return json.loads(text) if len(text) <= _LONGEST_ATTRIBUTE else reprlib.repr(value)


def _leaves(node: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, Mapping) and depth < _DEEPEST:
            yield from _leaves(value, f"{prefix}{key}/", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _plain(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return str(value[:_LONGEST_TEXT])
    is_vector = len(getattr(value, "shape", ())) == 1 and hasattr(value, "tolist")
    if (scalar := number(value)) is not None or value is None:
        return scalar
    if depth == 0 and (isinstance(value, list | tuple) or is_vector) and len(value) <= _MOST_KEYS:
        return [_plain(item, 1) for item in (value.tolist() if is_vector else value)]
    return reprlib.repr(value)
