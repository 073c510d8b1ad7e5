"""The handler of SIGINT, which each cell changes several times.

`signal` tries to make an enum's member of each handler, which is slow for a function.
"""

import _signal  # type: ignore[import-not-found]
import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FrameType

Handler = Callable[[int, FrameType | None], object]


def handler() -> Handler | None:
    """None where it is no Python function, or where this thread cannot change it."""
    found = _signal.getsignal(_signal.SIGINT)
    on_main = threading.current_thread() is threading.main_thread()
    return found if on_main and callable(found) else None


def set_handler(new: Handler) -> None:
    _signal.signal(_signal.SIGINT, new)


@contextlib.contextmanager
def handled_by(new: Handler) -> Iterator[None]:
    old = _signal.getsignal(_signal.SIGINT)
    try:
        set_handler(new)
        yield
    finally:
        set_handler(old)
