"""Where a view's rows come from."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, cast

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol.actions import READS, ActionCall, R
from ipyray_runtime.protocol.rows import Changes, Row, SweepRow, TrialRow


class TableSource(Protocol):
    """What views use of a gateway's client. Any thread may call it."""

    def changes(self, tables: Sequence[str], since: str = "", wait: float = 0) -> Changes: ...

    def act(self, call: ActionCall[R], /) -> R: ...


@dataclass(frozen=True)
class LiveSweep:
    """A sweep on a cluster, by its id in the table "sweeps"."""

    client: TableSource
    sweep: str


@dataclass(frozen=True)
class SavedSweep:
    """A sweep's rows as they are on disk. `details` answers the actions that only read."""

    sweep: SweepRow
    trials: Sequence[TrialRow]
    details: Callable[[ActionCall[Any]], Any] | None = None


class SavedTables:
    """A saved sweep, answering as a gateway would."""

    def __init__(self, saved: SavedSweep) -> None:
        self._saved = saved

    def changes(self, tables: Sequence[str], since: str = "", wait: float = 0) -> Changes:
        sweep, trials = self._saved.sweep, self._saved.trials
        rows: dict[str, dict[str, Any]] = {
            "sweeps": {sweep["id"]: sweep},
            f"trials/{sweep['id']}": {_key(t): t for t in trials},
        }
        return {
            "cursor": "saved",
            "reset": not since,
            "now": time.time(),
            "tables": {} if since else {name: {"put": rows[name], "drop": []} for name in rows},
        }

    def act(self, call: ActionCall[Any], /) -> Any:
        if call.name not in READS or self._saved.details is None:
            raise IpyrayError("this sweep was opened from disk, and no cluster is running it")
        return self._saved.details(call)


def _key(trial: TrialRow) -> str:
    return f"{trial['part']}/{trial['number']}" if "part" in trial else str(trial["number"])


def snapshot(source: TableSource, tables: Sequence[str]) -> dict[str, list[Row]]:
    found = source.changes(tables)["tables"]
    return {name: list(found[name]["put"].values()) if name in found else [] for name in tables}


def read_sweep(source: TableSource, sweep: str) -> SavedSweep | None:
    """The sweep as it is now; None if its row has yet to appear."""
    rows = snapshot(source, ["sweeps", f"trials/{sweep}"])
    row = next((row for row in rows["sweeps"] if row["id"] == sweep), None)
    trials = cast(list[TrialRow], rows[f"trials/{sweep}"])
    return SavedSweep(cast(SweepRow, row), trials) if row else None
