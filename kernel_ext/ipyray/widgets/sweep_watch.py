"""Keeps the static view of a live sweep current, so that the notebook can be saved at any time."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import cast

from ipyray.widgets.sources import LiveSweep, SavedSweep, read_sweep
from ipyray.widgets.static_sweep import abridged, cut_off
from ipyray.widgets.wire import problem_of
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import logger
from ipyray_runtime.protocol.rows import SweepRow

# A sweep that has ended can be resumed or extended, so its view is watched until it is this old.
WATCHED_VIEWS = 12
_HOLD_SECONDS = 10.0
_PACE_SECONDS = 0.5
# Every running sweep wakes the watches of all the others.
_RESTING_PACE_SECONDS = 2.0
_RETRY_SECONDS = 5.0
_RETRIES = 6
_FIRST_GAP_SECONDS = 2.0
_LONGEST_GAP_SECONDS = 30.0

_watches: "deque[SweepWatch]" = deque()


class SweepWatch:
    """Calls `show` at once when the sweep's state changes, and now and then while it runs."""

    def __init__(
        self, live: LiveSweep, shown: SavedSweep | None, show: Callable[[SavedSweep], None]
    ) -> None:
        self._live = live
        self._show = show
        # Held from reading rows to showing them, so that older rows never replace newer ones.
        self._lock = threading.Lock()
        self._shown = shown and abridged(shown)
        self._retired = False
        _watches.append(self)
        if len(_watches) > WATCHED_VIEWS:
            _watches.popleft()._retired = True
        threading.Thread(target=self._watch, name="ipyray-sweep-view", daemon=True).start()

    def refresh(self, saved: SavedSweep | None = None) -> None:
        with self._lock:
            try:
                saved = saved or read_sweep(self._live.client, self._live.sweep)
            except IpyrayError as error:
                saved = self._cut_off(error)
            self._replace(saved)

    def _watch(self) -> None:
        row: SweepRow | None = None
        cursor, gap, due = "", _FIRST_GAP_SECONDS, time.monotonic() + _FIRST_GAP_SECONDS
        failures = 0
        while failures < _RETRIES and (not self._retired or self._is_running()):
            behind = row is not None and (self._shown is None or self._shown.sweep != row)
            wait = min(max(due - time.monotonic(), 0), _HOLD_SECONDS) if behind else _HOLD_SECONDS
            try:
                changes = self._live.client.changes(["sweeps"], cursor, wait)
            except IpyrayError as error:
                with self._lock:
                    self._replace(self._cut_off(error))
                # A cluster that was only frozen may come back.
                row, cursor, failures = None, "", failures + 1
                time.sleep(_RETRY_SECONDS)
                continue
            cursor, failures = changes["cursor"], 0
            table = changes["tables"].get("sweeps")
            row = cast(SweepRow | None, table and table["put"].get(self._live.sweep)) or row
            shown = self._shown and self._shown.sweep
            if row and row != shown:
                settled = row["state"] != "running"
                if settled or not self._is_running() or time.monotonic() >= due:
                    self.refresh()
                    row, gap = None, min(2 * gap, _LONGEST_GAP_SECONDS)
                    due = time.monotonic() + gap
            time.sleep(_PACE_SECONDS if self._is_running() else _RESTING_PACE_SECONDS)

    def _is_running(self) -> bool:
        return self._shown is not None and self._shown.sweep["state"] == "running"

    def _cut_off(self, error: IpyrayError) -> SavedSweep | None:
        logger.debug("sweep %s cannot be read: %s", self._live.sweep, error)
        if self._shown is None or not self._is_running():
            return None
        why = f"{problem_of(error)['message']} These rows are the last that were seen."
        return cut_off(self._shown, why)

    def _replace(self, saved: SavedSweep | None) -> None:
        if saved is None:
            return
        if (shown := abridged(saved)) != self._shown:
            self._shown = shown
            self._show(saved)
