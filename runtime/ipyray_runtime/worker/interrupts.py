"""Raising KeyboardInterrupt in the user's code, and never in the runner's own."""

import ctypes
import signal
import threading
from collections.abc import Callable
from typing import Self, TypeVar

from ipyray_runtime import sigint

Result = TypeVar("Result")

_MAIN = threading.main_thread().ident
_on_main: "Interruptible | None" = None


class Interruptible:
    """One run on its thread. `request` comes from the link's thread."""

    def __init__(self, before_running: Callable[[], None]) -> None:
        self._before_running = before_running
        self._thread = threading.get_ident()
        self._lock = threading.Lock()
        self._armed = False
        self._held_back = False
        self._uninterruptible = 0
        self.requested = False

    def __enter__(self) -> Self:
        global _on_main
        if self._thread == _MAIN:
            sigint.set_handler(_on_signal)  # the last cell may have set its own
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # Ray starts it blocked
            _on_main = self
        return self

    def __exit__(self, *_: object) -> None:
        global _on_main
        if _on_main is self:
            _on_main = None

    def request(self) -> None:
        with self._lock:
            first, self.requested = not self.requested, True
            if self._armed and first and self._thread == _MAIN:
                # A real signal, since only that ends a `time.sleep` or a blocking read.
                signal.pthread_kill(self._thread, signal.SIGINT)
            elif self._armed and first:
                _raise_in(self._thread, KeyboardInterrupt)

    def run(self, users_code: Callable[[], Result]) -> Result:
        self._before_running()
        try:
            with self._lock:
                if self.requested:
                    raise KeyboardInterrupt
                self._armed = True
            return users_code()
        finally:
            with self._lock:
                self._armed = False
                if self.requested and self._thread != _MAIN:
                    _raise_in(self._thread, None)  # withdraws one that has not landed

    def _take_signal(self) -> None:
        if not self._armed:
            self.requested = True
        elif self._uninterruptible:
            self._held_back = True
        else:
            # Disarmed here too, in case this lands in `run` itself.
            self._armed = not self.requested
            raise KeyboardInterrupt


def uninterrupted(step: Callable[[], None]) -> None:
    """Take a step that must not be left half done, such as writing a frame to the link."""
    current = _on_main
    if current is None or threading.get_ident() != _MAIN:
        step()
        return
    current._uninterruptible += 1
    try:
        step()
    finally:
        current._uninterruptible -= 1
    if current._held_back and not current._uninterruptible:
        current._held_back = False
        current._take_signal()


def _on_signal(_number: int, _frame: object) -> None:
    if _on_main is None:
        raise KeyboardInterrupt  # Ray cancels a plain task on this worker
    _on_main._take_signal()


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    raised = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), raised)
