"""Values that go with a cell, or come back from it, and are none of its variables.

They are in one graph with the variables, so an object that both hold stays one object.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple, TypeAlias

from ipyray_runtime.shipping.paths import Untransportable
from ipyray_runtime.shipping.payload import readable_size
from ipyray_runtime.shipping.reader import EXTRA
from ipyray_runtime.shipping.writer import Segment, Writer


class Extra(NamedTuple):
    """`label` names it in a note. `left_behind` is told why it cannot go, and returns notes."""

    label: str
    value: Any
    left_behind: Callable[[str], list[str]]
    max_bytes: int = 0


# Is given the ids of the objects that the variables hold.
FindExtras: TypeAlias = Callable[[Container[int]], Iterable[Extra]]


def add(writer: Writer, find: FindExtras, notes: list[str]) -> list[Segment]:
    added = []
    for extra in find(writer.known):
        try:
            segment = writer.pickle(f"{EXTRA}{len(writer.segments)} {extra.label}", extra.value)
        except Untransportable as error:
            notes += extra.left_behind(error.reason)
            continue
        if extra.max_bytes and writer.size_of(segment) > extra.max_bytes:
            notes += extra.left_behind(f"it is larger than {readable_size(extra.max_bytes)}.")
        else:
            added.append(writer.add(segment))
    return added


def take(loaded: dict[str, Any]) -> list[Any]:
    """Remove the extras from what a reader loaded."""
    return [loaded.pop(name) for name in list(loaded) if name.startswith(EXTRA)]
