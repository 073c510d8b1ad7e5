"""Keeps a KeyboardInterrupt from leaving one of gRPC's locks held, and every thread hung."""

import _thread
import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

from ipyray_runtime import sigint

# These are written in Python, so an interrupt can come between `with` and the lock itself.
_HOLDING_A_LOCK = (threading.Condition.__enter__.__code__, threading.Condition.__exit__.__code__)


@contextlib.contextmanager
def sparing_locks() -> Iterator[None]:
    """Meanwhile, an interrupt at such a moment comes a little later."""
    handler = sigint.handler()
    if handler is None:
        yield
        return

    def on_signal(number: int, frame: FrameType | None) -> None:
        if frame and frame.f_code in _HOLDING_A_LOCK:
            _thread.start_new_thread(_interrupt_soon, ())
        else:
            handler(number, frame)

    with sigint.handled_by(on_signal):
        yield


def _interrupt_soon() -> None:
    time.sleep(0.002)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
