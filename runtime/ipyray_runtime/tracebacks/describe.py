"""Describes an exception of the user's code, so that the kernel can raise it again."""

import linecache
import pickle
import traceback
from types import TracebackType
from typing import Any, NamedTuple

from ipyray_runtime import process_state
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.pieces import piece_of
from ipyray_runtime.shipping import Payload
from ipyray_runtime.tracebacks import frames, values
from ipyray_runtime.tracebacks.frames import ChainedError, TracebackFrame
from ipyray_runtime.tracebacks.values import Packer, safely

MAX_EXCEPTIONS = 200
MAX_FRAMES = 3_000
_FRAMES_WITH_VARIABLES = 30
_CONTEXT_LINES = 3
_TEXT_CHARACTERS = 100_000


class Described(NamedTuple):
    type_name: str
    message: str
    traceback: str
    payload: Payload


def describe(exc: BaseException, namespace: dict[str, Any], *, variables: bool = True) -> Described:
    """With `variables`, the payload holds a bounded copy of the frames' variables for `%debug`."""
    errors = frames.related(exc, MAX_EXCEPTIONS)
    index = {id(error): number for number, error in enumerate(errors)}
    packer = Packer(namespace)
    chained = []
    for error in errors:
        entries = frames.users_entries(error.__traceback__)
        if len(entries) > MAX_FRAMES:
            del entries[MAX_FRAMES // 2 : -MAX_FRAMES // 2]
        BaseException.with_traceback(error, frames.chain(entries))  # also a frozen one
        chained.append(
            _chained_error(error, _frames(entries, packer if variables else None), index, packer)
        )
    text = safely(lambda error: "".join(traceback.format_exception(error)), exc)
    return Described(
        chained[0].type_name.rpartition(".")[2],
        _clipped(chained[0].message),
        _clipped(text),
        [piece_of(pickle.dumps(chained), "the exception"), *packer.pieces],
    )


def _chained_error(
    error: BaseException, frames: list[TracebackFrame], index: dict[int, int], packer: Packer
) -> ChainedError:
    notes = [safely(str, note) for note in getattr(error, "__notes__", None) or ()]
    shown = error
    bases = {f"{cls.__module__}.{cls.__name__}" for cls in type(error).__mro__}
    if "ray.exceptions.RayTaskError" in bases:
        # `ray.get` wraps a task's exception in a class that only Ray can load.
        shown = getattr(error, "cause", error)
        notes.append(f"Raised in a Ray task:\n{safely(str, error).rstrip()}")
    cls = type(shown)
    pieces = None
    if cls.__module__.partition(".")[0] != "ray":
        with suppress(Exception):  # it comes back as a class of the same name
            pieces = packer.add(values.take_apart(shown), cls.__name__)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return ChainedError(
        module=cls.__module__,
        type_name=cls.__qualname__,
        base=values.builtin_base(cls).__name__,
        message=shown.message if isinstance(shown, BaseExceptionGroup) else safely(str, shown),
        notes=notes,
        pieces=pieces,
        frames=frames,
        cause=index.get(id(error.__cause__)),
        context=index.get(id(error.__context__)),
        suppress_context=error.__suppress_context__,
        members=[index[id(member)] for member in members if id(member) in index],
        shared_disk=process_state.sees_notebook_disk(),
    )


def _frames(entries: list[TracebackType], packer: Packer | None) -> list[TracebackFrame]:
    # The user's own frames first and the innermost first, in case room or time runs out.
    def rank(number: int) -> tuple[bool, int]:
        return frames.package_of(entries[number].tb_frame) != "__main__", -number

    chosen = sorted(range(len(entries)), key=rank)[:_FRAMES_WITH_VARIABLES] if packer else []
    variables = {it: packer.variables(entries[it].tb_frame) for it in chosen if packer}
    return [_frame(entry, variables.get(number, {})) for number, entry in enumerate(entries)]


def _frame(entry: TracebackType, variables: dict[str, frames.Local]) -> TracebackFrame:
    code, scope = entry.tb_frame.f_code, entry.tb_frame.f_globals
    position = frames.position_of(entry)
    source = linecache.getlines(code.co_filename, scope)
    around = range(max(1, position[0] - _CONTEXT_LINES), position[0] + _CONTEXT_LINES + 1)
    return TracebackFrame(
        filename=code.co_filename,
        function=code.co_name,
        first_line=code.co_firstlineno,
        position=position,
        module=str(scope.get("__name__", "")),
        lines={number: source[number - 1] for number in around if number <= len(source)},
        variables=variables,
    )


def _clipped(text: str) -> str:
    if len(text) > _TEXT_CHARACTERS:
        half = _TEXT_CHARACTERS // 2
        text = f"{text[:half]}\n... {len(text) - 2 * half:,} characters omitted ...\n{text[-half:]}"
    return text.encode(errors="backslashreplace").decode()
