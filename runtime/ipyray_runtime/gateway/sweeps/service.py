"""Sweeps in the gateway: their service, their buttons and their tables. It runs no user code."""

import asyncio
from pathlib import Path
from typing import Any

from cachetools import FIFOCache

from ipyray_runtime.gateway.blobs import Blobs
from ipyray_runtime.gateway.event_loop import spawn, wait_at_most
from ipyray_runtime.gateway.handlers import ActionHandlers, Requests
from ipyray_runtime.gateway.sweeps import planning
from ipyray_runtime.gateway.sweeps.loops import Loops
from ipyray_runtime.gateway.sweeps.tables import SweepTables
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.sweeps import commands
from ipyray_runtime.sweeps.store import mirror, runs

_ANSWER_SECONDS = 2.0
# A loop that takes no notice of a pause or a stop for this long is stuck in the user's sampler.
_STUCK_SECONDS = 8.0
_REMEMBERED = 256


class SweepService:
    def __init__(
        self, cluster: ClusterRecord, tables: TableStore, blobs: Blobs, handlers: ActionHandlers
    ) -> None:
        self._table_store, self._blobs = tables, blobs
        self._home = Path(cluster.home)
        # One empty file for each run that has a loop, by which a successor takes them up.
        self._marks = Path(cluster.scratch, "sweeps")
        self._requests = Requests()
        self._planning = asyncio.Lock()
        self._last_status: FIFOCache[str, spb.SweepStatus] = FIFOCache(_REMEMBERED)
        self._credentials: FIFOCache[str, bytes] = FIFOCache(_REMEMBERED)  # a loop stores none
        self.tables = SweepTables(tables, self._home, lambda run: run in self._loops.busy)
        self._loops: Loops = Loops(cluster, self.tables.take_rows, self._released)
        press = self._press
        handlers.add(actions.pause_sweep, lambda sweep: press(sweep, "pause"))
        handlers.add(actions.resume_sweep, lambda sweep: press(sweep, "resume"))
        handlers.add(actions.stop_sweep, lambda sweep: press(sweep, "stop"))
        handlers.add(actions.retry_trials, lambda sweep: press(sweep, "retry"))
        handlers.add(actions.add_trials, lambda sweep, count: press(sweep, "add", count=count))
        handlers.add(
            actions.stop_trial, lambda sweep, trial: press(sweep, "stop_trial", trial=trial)
        )
        self.tables.install(handlers)

    def recover(self) -> None:
        for mark in self._marks.glob("*"):
            self._loops.of(mark.name)
            spawn(self._deliver(commands.make(mark.name, "recover")))

    def running(self) -> list[tuple[str, str]]:
        rows = (self._table_store.get("sweeps", run) for run in self._loops.busy)
        return [(row["owner"]["notebook"], f"the sweep `{row['name']}`") for row in rows if row]

    async def _press(self, run: str, name: commands.Name, **fields: Any) -> None:
        """A button's command. A slow one goes on after the button has had its answer."""
        await self.command(commands.make(str(run), name, **fields))

    async def plan(self, request: spb.SweepRequest) -> spb.SweepPlan:
        async def decide() -> spb.SweepPlan:
            async with self._planning:
                live = set(self._loops.busy)
                return await asyncio.to_thread(planning.plan, self._home, request, live)

        self._loops.warm()
        return await self._requests.once(request.request, decide)

    async def command(self, command: spb.SweepCommand) -> spb.SweepAnswer:
        """The client sends it again for as long as it is pending."""
        delivery = self._requests.once(command.request, lambda: self._deliver(command))
        try:
            return await asyncio.wait_for(delivery, _ANSWER_SECONDS)
        except TimeoutError:
            return spb.SweepAnswer(pending=True)

    async def status(self, query: spb.SweepQuery) -> spb.SweepStatus:
        if (loop := self._loops.busy.get(query.run)) and query.wait > 0:
            await wait_at_most(min(query.wait, _ANSWER_SECONDS), loop.released)
        if loop := self._loops.busy.get(query.run):
            return spb.SweepStatus(live=True, notices=loop.status.notices)
        return self._last_status.get(query.run) or spb.SweepStatus()

    async def list(self, query: spb.SweepQuery) -> spb.SweepFiles:
        live = query.run in self._loops.busy
        trial = query.trial if query.HasField("trial") else None
        run = await asyncio.to_thread(runs.find, self._home, query.run)
        files = await asyncio.to_thread(mirror.listing, run, trial)
        files.live = live
        return files

    async def read(self, file: spb.SweepFile) -> spb.SweepFile:
        return await asyncio.to_thread(lambda: mirror.read(runs.find(self._home, file.run), file))

    async def _deliver(self, command: spb.SweepCommand) -> spb.SweepAnswer:
        if command.kind == command.DELETE:
            if ending := self._loops.busy.get(command.run):  # Its last rows may yet come.
                await wait_at_most(_STUCK_SECONDS, ending.released)
            if run := await asyncio.to_thread(runs.by_id, self._home, command.run):
                await asyncio.to_thread(run.delete)
            self.tables.drop(command.run)
            return spb.SweepAnswer()
        # The kernel's upload stays pinned until the loop has saved and submitted it.
        pinned = self._blobs.claim(command.job.id)
        if command.run not in self._loops.busy:
            await asyncio.to_thread(runs.find, self._home, command.run)
        if command.job.HasField("work"):
            self._credentials[command.run] = command.job.work.credentials
        command.credentials = self._credentials.get(command.run, b"")
        loop = self._loops.of(command.run)
        answer = loop.send(command)
        self._last_status.pop(command.run, None)
        with suppress(OSError):  # On a full disk, the loop has more to say.
            self._marks.mkdir(exist_ok=True)
            (self._marks / command.run).touch()
        if command.kind in (command.PAUSE, command.STOP):
            await asyncio.wait([answer], timeout=_STUCK_SECONDS)
            if not answer.done():
                loop.end()
                await asyncio.gather(answer, loop.task, return_exceptions=True)
                stops = command.kind == command.STOP
                return await self._deliver(command) if stops else spb.SweepAnswer()
        result = await answer
        del pinned
        return result

    def _released(self, run: str, status: spb.SweepStatus, clean: bool) -> None:
        (self._marks / run).unlink(missing_ok=True)
        self._last_status[run] = status
        if not clean:
            spawn(self.tables.redraw(run, status.fault.message))
