"""Keeps a running sweep's importance current, on a thread beside the loop."""

import time
from concurrent.futures import Future, ThreadPoolExecutor

from ipyray_runtime.sweeps.store import importance
from ipyray_runtime.sweeps.store.run_state import RunState

_PAUSE_SECONDS = 3.0
_PAUSE_RATIO = 5  # to the time that the last estimate took
_thread = ThreadPoolExecutor(1, thread_name_prefix="ipyray-importance")


class Importance:
    def __init__(self, run_state: RunState) -> None:
        self._run_state = run_state
        self._job: Future[dict[str, float]] | None = None
        self._counted = 0
        self._began = 0.0
        # A resumed run may hold an older version's measure, which is replaced at once.
        self._next = time.monotonic() + (0 if run_state.ended else _PAUSE_SECONDS)

    def poll(self) -> dict[str, float] | None:
        """A new estimate, if one is ready."""
        if self._job and self._job.done():
            job, self._job = self._job, None
            now = time.monotonic()
            self._next = now + max(_PAUSE_SECONDS, _PAUSE_RATIO * (now - self._began))
            return job.result()
        if not self._job and time.monotonic() >= self._next:
            self._begin()
        return None

    def final(self) -> dict[str, float] | None:
        self._begin()
        job, self._job = self._job, None
        return job.result() if job else None

    def _begin(self) -> None:
        if self._counted != self._run_state.ended:
            self._counted, self._began = self._run_state.ended, time.monotonic()
            scored = importance.scored_configs(self._run_state)
            self._job = _thread.submit(importance.estimate, scored)
