"""Frames in the kernel that stand for a worker's, for tracebacks and for `%debug`."""

import ast
import functools
import linecache
import sys
from collections import UserDict
from collections.abc import Callable
from types import CodeType, TracebackType
from typing import Any

from ipyray_runtime.tracebacks.frames import Local, TracebackFrame, Unsent, chain

Load = Callable[[tuple[int, int]], object]


class RemoteLocals(UserDict[str, Any]):
    """A frame's variables. Each is unpickled when first read, so an error alone loads none."""

    def __init__(self, variables: dict[str, Local] | None = None, load: Load | None = None) -> None:
        super().__init__(variables)
        self._load = load

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        if type(value) is not Local:
            return value
        try:
            loaded = (
                self._load(value.pieces) if self._load and value.pieces else Unsent(value.summary)
            )
        except Exception as error:
            loaded = Unsent(f"<could not be loaded: {type(error).__name__}: {error}>")
        self.data[name] = loaded
        return loaded


def traceback_of(
    frames: list[TracebackFrame], load: Load, namespace: dict[str, Any]
) -> TracebackType | None:
    entries = []
    for frame in frames:
        _cache_source(frame)
        home = sys.modules.get(frame.module)
        if frame.module == "__main__":
            scope = namespace
        else:
            scope = {"__name__": frame.module} if home is None else vars(home)
        # A global that could not travel is better seen as the notebook has it than not at all.
        variables = {
            name: local
            for name, local in frame.variables.items()
            if local.pieces or not (local.is_global and name in scope)
        }
        code = _failing_code(frame.filename, frame.function, frame.position)
        try:
            exec(code, scope, RemoteLocals(variables, load))
        except ZeroDivisionError as error:
            assert error.__traceback__ is not None and error.__traceback__.tb_next is not None
            entries.append(error.__traceback__.tb_next)
    return chain(entries)


@functools.lru_cache(maxsize=256)
def _failing_code(
    filename: str, function: str, position: tuple[int, int, int | None, int | None]
) -> CodeType:
    """Code that fails at this position and needs no variable: only running code makes a frame."""
    line, end_line, column, end_column = position
    tree = ast.parse("1 / 0", mode="eval")
    for node in (it for it in ast.walk(tree) if isinstance(it, ast.expr)):
        node.lineno, node.end_lineno = line, end_line
        node.col_offset = -1 if column is None else column
        node.end_col_offset = -1 if end_column is None else end_column
    return compile(tree, filename, "eval").replace(co_name=function, co_qualname=function)


def _cache_source(frame: TracebackFrame) -> None:
    """Give `linecache` the worker's lines for a file that this machine does not have."""
    lines = linecache.getlines(frame.filename)
    if not frame.lines or (lines and not isinstance(lines, _PartialLines)):
        return
    known = _PartialLines(lines + ["\n"] * (max(frame.lines) - len(lines)))
    for number, text in frame.lines.items():
        known[number - 1] = text
    linecache.cache[frame.filename] = (0, None, known, frame.filename)


class _PartialLines(list[str]):
    """The lines of a file of which only parts are known."""
