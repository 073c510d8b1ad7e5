"""The sweeps' tables. Files are read on a thread, and rows are written on the event loop."""

import asyncio
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.store import details, runs, tables
from ipyray_runtime.sweeps.store.journal import JournalReader

# Older sweeps leave the tables, and stay on disk.
SWEEPS_SHOWN = 30
_READERS = 3


class SweepTables:
    def __init__(self, tables: TableStore, home: Path, is_live: Callable[[str], bool]) -> None:
        self._tables = tables
        self._home = home
        self._is_live = is_live
        self._kept_reader = functools.lru_cache(maxsize=_READERS)(self._reader)
        self._reading = asyncio.Lock()

    def install(self, handlers: ActionHandlers) -> None:
        for name in details.ANSWERS:
            handlers.add(actions.BY_NAME[name], functools.partial(self._answer, name))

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
                    self.drop(old)

    def drop(self, run: str) -> None:
        self._tables.drop("sweeps", run)
        self._tables.replace(f"trials/{run}", {})

    async def redraw(self, run_id: str, detail: str) -> None:
        """From the disk, for a run whose loop could not publish its last rows."""

        def rows() -> dict[str, Any]:
            run_state = self._reader(run_id).catch_up()
            sweep = tables.sweep_row(run_state, live=False)
            sweep["detail"] = detail or sweep["detail"]
            trials = [tables.trial_row(trial, run_state, live=False) for trial in run_state.trials]
            return {"sweep": sweep, "trials": trials}

        message = await asyncio.to_thread(rows)
        if not self._is_live(run_id):
            self.take_rows(run_id, message)

    async def _answer(self, name: str, /, **arguments: Any) -> Any:
        sweep, history = str(arguments["sweep"]), name == actions.trial_curves.name
        row = self._tables.get("sweeps", sweep)
        if history and row and row["metric"] == arguments["metric"]:
            # A large journal takes seconds to read, and the rows have the score's curves.
            rows = [self._tables.get(f"trials/{sweep}", str(n)) for n in arguments["trials"]]
            return [row["curve"] if row else [] for row in rows]

        def read() -> Any:
            reader = self._kept_reader(sweep, history)
            call = actions.ActionCall[Any](name, arguments)
            return details.RunDetails(reader.run, reader.catch_up()).answer(call)

        async with self._reading:
            return await asyncio.to_thread(read)

    def _reader(self, run_id: str, history: bool = False) -> JournalReader:
        return JournalReader(runs.find(self._home, run_id), history=history)

    def holdings(self, notebook: str) -> list[pb.Holding]:
        sweeps = self._tables.rows("sweeps").values()
        rows = [row for row in sweeps if row["owner"]["notebook"] == notebook]
        latest = {row["name"]: row for row in sorted(rows, key=lambda r: r["state"] == "running")}
        return [
            pb.Holding(kind=pb.Holding.SWEEP, key=row["id"], name=name, state=row["state"])
            for name, row in latest.items()
        ]
