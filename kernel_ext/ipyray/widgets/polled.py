"""Rows that no gateway has, such as a comparison's, read anew for as long as they change."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ipyray.widgets.sources import SavedSweep, SavedTables
from ipyray_runtime.protocol.actions import ActionCall
from ipyray_runtime.protocol.rows import Changes, Row, TableChanges

_PAUSE_SECONDS = 1.0
_PAUSE_RATIO = 10  # to the time that reading took, which the kernel's cells are short of


class PolledTables:
    """Answers as a gateway would. `saved` is what `read` last gave."""

    def __init__(self, read: Callable[[], SavedSweep]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._rows: dict[tuple[str, str], tuple[int, Row]] = {}
        self._version = 0
        self._renew()

    @property
    def is_running(self) -> bool:
        return self.saved.sweep["state"] == "running"

    def changes(self, tables: Sequence[str], since: str = "", wait: float = 0) -> Changes:
        if since == str(self._version):
            time.sleep(min(wait, _PAUSE_SECONDS) if self.is_running else wait)
        found: dict[str, TableChanges] = {}
        with self._lock:
            if self.is_running and time.monotonic() >= self._due:
                self._renew()
            for (table, key), (version, row) in self._rows.items():
                if table in tables and version > int(since or 0):
                    found.setdefault(table, {"put": {}, "drop": []})["put"][key] = row
            cursor = str(self._version)
        return {"cursor": cursor, "reset": not since, "now": time.time(), "tables": found}

    def act(self, call: ActionCall[Any], /) -> Any:
        return SavedTables(self.saved).act(call)

    def _renew(self) -> None:
        began = time.monotonic()
        self.saved = self._read()
        self._version += 1
        for table, changed in SavedTables(self.saved).changes([])["tables"].items():
            for key, row in changed["put"].items():
                if self._rows.get((table, key), (0, None))[1] != row:
                    self._rows[table, key] = self._version, row
        self._due = began + max(_PAUSE_SECONDS, _PAUSE_RATIO * (time.monotonic() - began))
