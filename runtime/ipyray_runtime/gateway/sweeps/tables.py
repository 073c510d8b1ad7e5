"""The sweeps' tables. Files are read on a thread, and rows are written on the event loop."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.actions import TrialDetail
from ipyray_runtime.sweeps.store import runs, tables
from ipyray_runtime.sweeps.store.journal import JournalReader

if TYPE_CHECKING:
    from ipyray_runtime.gateway.table_store import TableStore

# Older sweeps leave the tables, and stay on disk.
SWEEPS_SHOWN = 30


class SweepTables:
    def __init__(self, tables: "TableStore", home: Path, is_live: Callable[[str], bool]) -> None:
        self._tables = tables
        self._home = home
        self._is_live = is_live
        self._reader: JournalReader | None = None  # of the run whose trials were last asked about
        self._reading = asyncio.Lock()

    def take_rows(self, run: str, message: dict[str, Any]) -> None:
        for row in message["trials"]:
            self._tables.put(f"trials/{run}", str(row["number"]), row)
        if "sweep" not in message:
            return
        is_new = self._tables.get("sweeps", run) is None
        self._tables.put("sweeps", run, message["sweep"])
        if is_new:
            for old in list(self._tables.rows("sweeps"))[:-SWEEPS_SHOWN]:
                if not self._is_live(old):
                    self._tables.drop("sweeps", old)
                    self._tables.replace(f"trials/{old}", {})

    async def redraw(self, run_id: str, detail: str) -> None:
        """From the disk, for a run whose loop could not publish its last rows."""

        def rows() -> dict[str, Any] | None:
            if not (run := runs.by_id(self._home, run_id)):
                return None
            run_state = JournalReader(run).catch_up()
            sweep = tables.sweep_row(run_state, live=False)
            sweep["detail"] = detail or sweep["detail"]
            trials = [tables.trial_row(trial, run_state, live=False) for trial in run_state.trials]
            return {"sweep": sweep, "trials": trials}

        message = await asyncio.to_thread(rows)
        if message and not self._is_live(run_id):
            self.take_rows(run_id, message)

    async def detail(self, sweep: str, trial: int) -> TrialDetail:
        def read() -> TrialDetail:
            if not (self._reader and self._reader.run.manifest.id == sweep):
                run = runs.by_id(self._home, str(sweep))
                self._reader = JournalReader(run) if run else None
            trials = self._reader.catch_up().trials if self._reader else []
            if not (self._reader and type(trial) is int and 0 <= trial < len(trials)):
                raise IpyrayError(f"sweep {sweep} has no trial {trial}")
            return tables.detail(self._reader.run, trials[trial])

        async with self._reading:
            return await asyncio.to_thread(read)

    def holdings(self, notebook: str) -> list[pb.Holding]:
        rows = [
            r for r in self._tables.rows("sweeps").values() if r["owner"]["notebook"] == notebook
        ]
        latest = {row["name"]: row for row in sorted(rows, key=lambda r: r["state"] == "running")}
        return [
            pb.Holding(kind=pb.Holding.SWEEP, key=row["id"], name=name, state=row["state"])
            for name, row in latest.items()
        ]
