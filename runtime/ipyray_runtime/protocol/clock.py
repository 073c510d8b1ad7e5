"""The clock by which one side measures the other's silence."""

import time
from collections.abc import Callable

# Whoever has an AwakeClock reads it this often, so a much longer step is a pause.
TICK_SECONDS = 0.5
_LONGEST_STEP_SECONDS = 2 * TICK_SECONDS


class AwakeClock:
    """Stands still while its process does not run: it is suspended, or one call has the GIL."""

    def __init__(self, real: Callable[[], float] = time.monotonic) -> None:
        self._real = real
        # One attribute, so that threads need no lock.
        self._read_at_and_paused = real(), 0.0

    def __call__(self) -> float:
        read_at, paused = self._read_at_and_paused
        moment = self._real()
        paused += max(0.0, moment - read_at - _LONGEST_STEP_SECONDS)
        self._read_at_and_paused = moment, paused
        return moment - paused
