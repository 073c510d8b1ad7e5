"""Tracebacks as data, and which of their frames are the user's. Kernel and worker share this."""

import itertools
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import NamedTuple

_MACHINERY = frozenset({"ipyray", "ipyray_runtime", "grpc", "ray"})
# Hidden where the machinery called it, and shown where the user's code did.
_PLUMBING = sys.stdlib_module_names | {"IPython", "cloudpickle", "decorator", "traitlets"}


class Local(NamedTuple):
    """A variable of a failed frame."""

    summary: str
    pieces: tuple[int, int] | None  # its slice of the payload, if it could travel
    is_global: bool


class TracebackFrame(NamedTuple):
    filename: str
    function: str
    first_line: int
    position: tuple[int, int, int | None, int | None]  # line, end line, column, end column
    module: str
    lines: dict[int, str]  # the source around the position, in case the file is not at hand
    variables: dict[str, Local]


class ChainedError(NamedTuple):
    """One exception of a chain or group. It names the others by their index."""

    module: str
    type_name: str
    base: str  # the nearest built-in class
    message: str
    notes: list[str]
    pieces: tuple[int, int] | None
    frames: list[TracebackFrame]
    cause: int | None
    context: int | None
    suppress_context: bool
    members: list[int]
    shared_disk: bool  # whether the worker could see the notebook's files


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def walk(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def users_entries(traceback: TracebackType | None) -> list[TracebackType]:
    """The entries that are neither ipyray's, gRPC's or Ray's, nor plumbing that those called."""
    kept = []
    inside = False
    for entry in walk(traceback):
        package = package_of(entry.tb_frame)
        if package in _MACHINERY:
            inside = True
        elif not (inside and package in _PLUMBING):
            inside = False
            if not entry.tb_frame.f_code.co_filename.startswith("<frozen importlib"):
                kept.append(entry)
    return kept


def position_of(entry: TracebackType) -> tuple[int, int, int | None, int | None]:
    positions = itertools.islice(entry.tb_frame.f_code.co_positions(), entry.tb_lasti // 2, None)
    line, end_line, column, end_column = next(positions, (None, None, None, None))
    if line is None or end_line is None or line != entry.tb_lineno:
        return entry.tb_lineno or 1, entry.tb_lineno or 1, None, None
    return line, end_line, column, end_column


def chain(entries: list[TracebackType]) -> TracebackType | None:
    traceback = None
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno or 1)
    return traceback


def related(error: BaseException, limit: int) -> list[BaseException]:
    """The exception, its causes, its contexts and the members of its groups, each once."""
    found = {id(error): error}
    order = [error]
    for current in order:
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        for other in (current.__cause__, current.__context__, *members):
            if other is not None and id(other) not in found and len(order) < limit:
                found[id(other)] = other
                order.append(other)
    return order


class Unsent:
    """Stands for a value that stayed on the worker."""

    def __init__(self, text: str, representation: str | None = None) -> None:
        self._text = text
        self._representation = text if representation is None else representation

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._representation
