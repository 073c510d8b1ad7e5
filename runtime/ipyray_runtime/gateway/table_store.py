"""The tables that views read. A reader gets only the rows that changed since its cursor."""

import asyncio
import time
import uuid
from collections.abc import Callable, Mapping, Sequence

from ipyray_runtime.gateway.event_loop import now, wait_at_most
from ipyray_runtime.protocol.rows import Changes, Row, TableChanges

DROPS_REMEMBERED = 20_000
LONGEST_WAIT = 30.0
# A reader that is woken waits this long for more changes, so that a burst is one answer.
_SETTLE_SECONDS = 0.05


class TableStore:
    def __init__(self) -> None:
        self._id = uuid.uuid4().hex[:8]
        self._version = 0
        # Rows in the order of their last change; None marks a row that was dropped.
        self._tables: dict[str, dict[str, tuple[int, Row | None]]] = {}
        self._drops = 0
        self._forgotten_before = 0
        self._readers: dict[asyncio.Event, Sequence[str]] = {}
        self._sources: dict[str, Callable[[], Mapping[str, Mapping[str, object]]]] = {}

    def put(self, table: str, key: str, row: Mapping[str, object]) -> None:
        """The row is copied one level deep: do not change its lists or dicts afterwards."""
        known = self._tables.get(table, {}).get(key)
        if known is None or known[1] != row:
            self._write(table, key, dict(row))

    def drop(self, table: str, key: str) -> None:
        if self.get(table, key) is not None:
            self._write(table, key, None)
            self._drops += 1
            if self._drops > DROPS_REMEMBERED:
                self._forget_drops()

    def get(self, table: str, key: str) -> Row | None:
        return self._tables.get(table, {}).get(key, (0, None))[1]

    def rows(self, table: str) -> dict[str, Row]:
        return {
            key: row for key, (_, row) in self._tables.get(table, {}).items() if row is not None
        }

    def replace(self, table: str, rows: Mapping[str, Mapping[str, object]]) -> None:
        for key in self.rows(table).keys() - rows.keys():
            self.drop(table, key)
        for key, row in rows.items():
            self.put(table, key, row)

    def derive(self, table: str, source: Callable[[], Mapping[str, Mapping[str, object]]]) -> None:
        """Fill a small table from `source`, but only while somebody reads it."""
        self._sources[table] = source

    async def changes(self, tables: Sequence[str], since: str, wait: float) -> Changes:
        deadline = now() + min(wait, LONGEST_WAIT)
        woken = asyncio.Event()
        self._readers[woken] = tables
        try:
            while True:
                answer = self._changes(tables, since)
                left = deadline - now()
                if answer["reset"] or answer["tables"] or left <= 0:
                    return answer
                woken.clear()
                derived = not self._sources.keys().isdisjoint(tables)
                if await wait_at_most(min(left, 0.3) if derived else left, woken):
                    await asyncio.sleep(_SETTLE_SECONDS)
        finally:
            del self._readers[woken]

    def _changes(self, tables: Sequence[str], since: str) -> Changes:
        for table in self._sources.keys() & tables:
            self.replace(table, self._sources[table]())
        store, _, version = since.partition(":")
        seen = int(version) if store == self._id and version.isdecimal() else -1
        reset = seen < self._forgotten_before
        changed = {table: self._since(table, -1 if reset else seen, reset) for table in tables}
        return {
            "cursor": f"{self._id}:{self._version}",
            "reset": reset,
            "now": time.time(),
            "tables": {name: rows for name, rows in changed.items() if rows["put"] or rows["drop"]},
        }

    def _since(self, table: str, seen: int, reset: bool) -> TableChanges:
        put, drop = [], []
        for key, (version, row) in reversed(self._tables.get(table, {}).items()):
            if version <= seen:
                break
            if row is not None:
                put.append((key, row))
            elif not reset:
                drop.append(key)
        return {"put": dict(reversed(put)), "drop": drop}

    def _write(self, table: str, key: str, row: Row | None) -> None:
        rows = self._tables.setdefault(table, {})
        self._version += 1
        rows.pop(key, None)
        rows[key] = (self._version, row)
        for woken, tables in self._readers.items():
            if table in tables:
                woken.set()

    def _forget_drops(self) -> None:
        for name, rows in list(self._tables.items()):
            self._tables[name] = {key: entry for key, entry in rows.items() if entry[1] is not None}
            if not self._tables[name]:
                del self._tables[name]
        self._drops, self._forgotten_before = 0, self._version
