"""Keeps deep values and runaway `__getattr__` methods from overflowing the C stack."""

import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

MAX_DEPTH = 10_000
# What any thread's stack holds, even when every level passes through C.
_SAFE_LIMIT = 2_500
_CALLS_PER_LEVEL = 6
_DEEP_STACK_BYTES = 256 * 1024**2

# The recursion limit belongs to the interpreter, so threads that change it take turns.
_changing_limit = threading.RLock()


@contextmanager
def _limit(calls: int) -> Iterator[None]:
    with _changing_limit:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(calls)
        try:
            yield
        finally:
            sys.setrecursionlimit(before)


def guarded(work: Callable[[], T]) -> T:
    """Run `work` so that runaway recursion raises, however high the user has set the limit."""
    if sys.getrecursionlimit() <= _SAFE_LIMIT or isinstance(
        threading.current_thread(), _DeepThread
    ):
        return work()
    depth, frame = 0, sys._getframe().f_back
    while frame:
        depth, frame = depth + 1, frame.f_back
    with _limit(_SAFE_LIMIT + 2 * depth):
        return work()


class _DeepThread(threading.Thread):
    """A thread whose stack holds MAX_DEPTH levels. Its starter has raised the limit."""


def deeply(work: Callable[[], T]) -> T:
    """Run `work`, and if it runs out of depth, run it again on a much larger stack."""
    try:
        return guarded(work)
    except RecursionError:
        if isinstance(threading.current_thread(), _DeepThread):
            raise
    outcome = Future[T]()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error.with_traceback(None))

    thread = _DeepThread(target=contextvars.copy_context().run, args=(attempt,), daemon=True)
    with _limit(MAX_DEPTH * _CALLS_PER_LEVEL):
        before = threading.stack_size(_DEEP_STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(before)
        try:
            thread.join()
        except KeyboardInterrupt:
            # Lowering the limit under a thread that is far beyond it aborts the interpreter.
            thread.join()
            raise
    return outcome.result()
