"""Pickles a value without those parts of it that cannot travel, such as a model's log writer."""

import functools
import sys
import types
from typing import Any

from ipyray_runtime.shipping.paths import PathStep, Untransportable, reachable, spell, way_to
from ipyray_runtime.shipping.reducing import in_library
from ipyray_runtime.shipping.writer import LeftPart, Segment, Writer

_MAX_PARTS = 32
# After so many, the rest of a kind are looked for at once: each part costs one more pickling.
_ONE_BY_ONE = 4
_MAX_NAMED = 3
_CONCURRENCY = ("threading", "queue", "multiprocessing", "asyncio", "concurrent")


def pickle_without_parts(
    writer: Writer, name: str, value: Any, *, as_input: bool = False
) -> Segment:
    """The segment's `left` has the parts. Raises Untransportable if nothing of use remains.

    An input may lose only what a library's object holds, since the user can mend the rest.
    """
    left: dict[int, LeftPart] = {}
    first_error = None
    for attempt in range(_MAX_PARTS):
        try:
            return writer.pickle(name, value, left)
        except Untransportable as error:
            first_error = first_error or error
            way = [] if is_resource(value) else way_to(error.culprit, value, avoiding=left)
            way = _up_to_part(way, writer, left) if error.path else []
            if not way or (as_input and not _is_held_by_library(way)):
                break
            found = [way[-1].held]
            if attempt >= _ONE_BY_ONE and not as_input:
                alike = (it for it in reachable([value]).values() if type(it) is type(found[0]))
                found += (it for it in alike if _fails(it, writer, left))
            message = f"`{name}{spell(way)}` did not travel to the worker: {error.reason}"
            for part in found:
                left[id(part)] = LeftPart(part, error.reason, message if as_input else "")
    assert first_error
    raise first_error


def _up_to_part(way: list[PathStep], writer: Writer, left: dict[int, LeftPart]) -> list[PathStep]:
    """A log writer without its lock is of no use, so the outermost such thing goes as a whole."""
    for end, step in enumerate(way, 1):
        if (end == len(way) or is_resource(step.held)) and _fails(step.held, writer, left):
            return way[:end]
    return []


def _fails(obj: Any, writer: Writer, left: dict[int, LeftPart]) -> bool:
    try:
        writer.pickle("", obj, left)
    except Untransportable:
        return True
    return False


def is_resource(obj: Any) -> bool:
    """Whether an object stands for something outside Python, and is broken without it."""
    cls = type(obj)
    if cls in (types.FunctionType, types.MethodType, functools.partial):
        return True
    closes = any(hasattr(cls, name) for name in ("close", "shutdown", "__del__"))
    return in_library(str(cls.__module__)) and (closes or _package(cls) in _CONCURRENCY)


def _is_held_by_library(way: list[PathStep]) -> bool:
    cls = next((type(step.holder) for step in way[::-1] if step.form == ".{}"), object)
    return in_library(str(cls.__module__)) and _package(cls) not in sys.stdlib_module_names


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def describe(name: str, value: Any, segment: Segment, outcome: str) -> list[str]:
    """A note for each part of `value` that was left. `outcome` says what is in its place."""
    left = list(segment.left.values())
    notes = [
        f"`{name}{spell(way_to(part.obj, value))}` was left behind, and {outcome}: {part.reason}"
        for part in left[:_MAX_NAMED]
    ]
    if more := len(left[_MAX_NAMED:]):
        notes.append(f"{more:,} more of the parts of `{name}` could not travel either.")
    return notes
