"""An interrupt finds the notebook with all of a cell's changes or with none, and says which."""

import contextlib
import signal
import time
from collections.abc import Iterator

from ipyray_runtime import sigint

NONE_APPLIED = "No changes were applied: the notebook is as it was."
ALL_APPLIED = "All of the changes were applied to the notebook before it stopped."
SOME_APPLIED = "Applying the changes did not end, and was given up: only some of them were applied."
# Applying runs the user's code too, such as a `__setstate__`, which may never return.
_HOLD_SECONDS = 60.0


class Applying(contextlib.ContextDecorator):
    """Around all the steps of one cell or pull. It gives a bare KeyboardInterrupt its `message`."""

    def __init__(self) -> None:
        self.message = NONE_APPLIED

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt) and not error.args:
            error.args = (self.message,)

    @contextlib.contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Around the one step that changes the notebook. An interrupt takes effect after it."""
        first_held = None

        def hold(_number: int, _frame: object) -> None:
            nonlocal first_held
            if first_held is None:
                first_held = time.monotonic()
            elif time.monotonic() - first_held >= _HOLD_SECONDS:
                first_held = None
                raise KeyboardInterrupt(SOME_APPLIED)

        with sigint.handled_by(hold) if sigint.handler() else contextlib.nullcontext():
            yield
            self.message = ALL_APPLIED
        if first_held is not None:
            signal.raise_signal(signal.SIGINT)
