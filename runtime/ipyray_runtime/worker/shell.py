"""Runs a cell's source as a notebook would."""

import ast
import asyncio
import builtins
import contextvars
import functools
import getpass
import importlib.util
import inspect
import io
import linecache
import os
import sys
import threading
import tokenize
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from types import CodeType, ModuleType
from typing import Any

from ipyray_runtime.import_hooks import when_imported
from ipyray_runtime.process_state import process
from ipyray_runtime.process_state.process import INLINE_BACKEND
from ipyray_runtime.worker import plain_tasks, prompts
from ipyray_runtime.worker.capture import bars, routing

_REMEMBERED_CELLS = 1000
_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.DEDENT, tokenize.ENDMARKER)

# Ray's own main module is still running, so it must outlive its place in `sys.modules`.
_first_main = sys.modules["__main__"]
_main = ModuleType("__main__")
_cell_files: OrderedDict[str, None] = OrderedDict()
_per_thread = threading.local()


def main_namespace() -> dict[str, Any]:
    """The globals of every cell that runs in this process."""
    _prepare_process()
    return vars(_main)


def reset_namespace() -> None:
    """Leave nothing of the last run: its variables, asyncio tasks and figures."""
    _prepare_process()
    _cancel_tasks()
    _empty_namespace()
    if rich := sys.modules.get("rich"):
        vars(rich)["_console"] = None  # it knows whether the last run was shown in a page
    if "matplotlib.pyplot" in sys.modules and sys.modules["matplotlib.pyplot"].get_fignums():
        sys.modules["matplotlib.pyplot"].close("all")


def run_cell(
    source: str,
    filename: str,
    namespace: dict[str, Any],
    *,
    tree: ast.Module | None = None,
    with_figures: Callable[[], None] | None = None,
) -> object:
    """Run `source`, or `tree` in its place, and return the value of its last expression."""
    _prepare_process()
    _remember_source(source, filename)
    namespace.setdefault("get_ipython", _get_ipython)
    body, last, quiet = _compile(source, filename, process.compiler_flags(), tree)
    try:
        _evaluate(body, namespace)
        value = None if last is None else _evaluate(last, namespace)
    finally:
        (with_figures or flush_figures)()
    return None if quiet else value


def flush_figures() -> None:
    """Show and close the figures that are open, as the end of a cell does."""
    backend = sys.modules.get("matplotlib_inline.backend_inline")
    if backend is not None and sys.modules["matplotlib"].get_backend() in (
        INLINE_BACKEND,
        "inline",
    ):
        backend.flush_figures()


@functools.lru_cache(maxsize=128)
def _compile(
    source: str, filename: str, flags: int, tree: ast.Module | None
) -> tuple[CodeType, CodeType | None, bool]:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    statements = list((tree or ast.parse(source, filename)).body)
    last = None
    if statements and isinstance(ending := statements[-1], ast.Expr):
        statements.pop()
        last = compile(ast.Expression(ending.value), filename, "eval", flags, dont_inherit=True)
    body = compile(ast.Module(statements, []), filename, "exec", flags, dont_inherit=True)
    return body, last, last is not None and _ends_in_semicolon(source)


def _ends_in_semicolon(source: str) -> bool:
    if ";" not in source:
        return False
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return [token.string for token in tokens if token.type not in _NOT_CODE][-1:] == [";"]


def _remember_source(source: str, filename: str) -> None:
    # With no modification time, `linecache.checkcache` leaves the entry alone.
    lines = io.StringIO(source.removesuffix("\n") + "\n", newline=None).readlines()
    linecache.cache[filename] = (len(source), None, lines, filename)
    _cell_files[filename] = None
    _cell_files.move_to_end(filename)
    if len(_cell_files) > _REMEMBERED_CELLS:
        linecache.cache.pop(_cell_files.popitem(last=False)[0], None)


def _evaluate(code: CodeType, namespace: dict[str, Any]) -> object:
    value = eval(code, namespace)
    return wait_for(value) if code.co_flags & inspect.CO_COROUTINE else value


def wait_for(coroutine: Coroutine[Any, Any, object]) -> object:
    """Run a coroutine to its end on this thread's event loop."""
    # One loop for all cells, so that an actor's connections and queues work in the next one.
    if not hasattr(_per_thread, "loop"):
        _per_thread.loop = asyncio.new_event_loop()
    loop: asyncio.AbstractEventLoop = _per_thread.loop
    context = contextvars.copy_context()
    task = loop.create_task(coroutine, context=context)
    try:
        return loop.run_until_complete(task)
    except BaseException:
        if task.cancel():  # an interrupt: let the cell's `finally` blocks run
            loop.run_until_complete(asyncio.wait([task], timeout=0.5))
        if task.done() and not task.cancelled():
            task.exception()  # or asyncio logs it as never retrieved
        raise
    finally:
        # NumPy's and decimal's settings are context variables, which a task keeps to itself.
        for variable, value in context.items():
            variable.set(value)


def _cancel_tasks() -> None:
    loop = getattr(_per_thread, "loop", None)
    if loop is not None and (tasks := asyncio.all_tasks(loop)):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=0.5))


def _empty_namespace() -> None:
    vars(_main).clear()
    vars(_main).update(
        __name__="__main__",
        __doc__=None,
        __package__=None,
        __loader__=None,
        __spec__=None,
        __builtins__=builtins,
        # Not a builtin: pandas looks for that one on import, and would pay for IPython.
        get_ipython=_get_ipython,
    )
    sys.modules["__main__"] = _main


@functools.cache
def _prepare_process() -> None:
    _empty_namespace()
    vars(builtins).update(display=_display, input=prompts.read_line)
    getpass.getpass = prompts.read_password
    sys.breakpointhook = prompts.stop_at_breakpoint
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    has_inline = importlib.util.find_spec("matplotlib_inline") is not None
    os.environ["MPLBACKEND"] = INLINE_BACKEND if has_inline else "agg"
    when_imported("IPython", _start_shell)
    when_imported("ipywidgets", _show_widgets)
    when_imported("rich.console", _tell_rich)
    when_imported("ray", plain_tasks.install)
    bars.install()


def _show_widgets(_: ModuleType) -> None:
    from ipyray_runtime.worker.capture import widgets

    widgets.install()


def _tell_rich(console: ModuleType) -> None:
    vars(console)["_is_jupyter"] = lambda: routing.audience().in_jupyter


def _start_shell(_: ModuleType) -> None:
    from ipyray_runtime.worker import shell_ipython

    shell_ipython.start()


def _get_ipython() -> Any:
    import IPython

    return IPython.get_ipython()


def _display(*objects: object, **options: Any) -> Any:
    from IPython.display import display

    return display(*objects, **options)
