"""Sweeps in the gateway: their service, their buttons and their tables. It runs no user code."""

import asyncio
import base64
import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.blobs import Blobs
from ipyray_runtime.gateway.event_loop import spawn, wait_at_most
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.sweeps import planning
from ipyray_runtime.gateway.sweeps.loops import Loops
from ipyray_runtime.gateway.sweeps.tables import SweepTables
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.sweeps.store import mirror, runs

_ANSWER_SECONDS = 2.0
# A loop that takes no notice of a pause or a stop for this long is stuck in the user's sampler.
_STUCK_SECONDS = 8.0
_REQUESTS_REMEMBERED = 256


class SweepService:
    def __init__(
        self, cluster: ClusterRecord, tables: TableStore, blobs: Blobs, handlers: ActionHandlers
    ) -> None:
        self._cluster, self._table_store, self._blobs = cluster, tables, blobs
        self._home = Path(cluster.home)
        # One empty file for each run that has a loop, by which a successor takes them up.
        self._marks = Path(cluster.scratch, "sweeps")
        self._requests: dict[str, asyncio.Task[Any]] = {}
        self._planning = asyncio.Lock()
        self._last_words: dict[str, spb.SweepStatus] = {}
        self.tables = SweepTables(tables, self._home, lambda run: run in self._loops.busy)
        self._loops: Loops = Loops(cluster, self.tables.take_rows, self._at_rest)
        handlers.add(actions.pause_sweep, lambda sweep: self.order(sweep, "pause"))
        handlers.add(actions.resume_sweep, lambda sweep: self.order(sweep, "resume"))
        handlers.add(actions.stop_sweep, lambda sweep: self.order(sweep, "stop"))
        handlers.add(actions.add_trials, lambda sweep, count: self.order(sweep, "add", count=count))
        handlers.add(
            actions.stop_trial, lambda sweep, trial: self.order(sweep, "stop_trial", trial=trial)
        )
        handlers.add(actions.trial_detail, self.tables.detail)

    def recover(self) -> None:
        for mark in self._marks.glob("*"):
            self._loops.of(mark.name)
            spawn(self._deliver(spb.SweepCommand(run=mark.name, name="recover")))

    def running(self) -> list[tuple[str, str]]:
        rows = (self._table_store.get("sweeps", run) for run in self._loops.busy)
        return [(row["owner"]["notebook"], f"the sweep `{row['name']}`") for row in rows if row]

    async def order(self, run: str, name: str, **arguments: Any) -> Any:
        """A button's command. A slow one goes on after the button has had its answer."""
        command = spb.SweepCommand(
            request=uuid.uuid4().hex, run=str(run), name=name, arguments=json.dumps(arguments)
        )
        return json.loads((await self.command(command)).result or "null")

    async def plan(self, request: spb.SweepRequest) -> spb.SweepPlan:
        async def decide() -> spb.SweepPlan:
            async with self._planning:
                live = set(self._loops.busy)
                return await asyncio.to_thread(planning.plan, self._home, request, live)

        self._loops.warm()
        plan: spb.SweepPlan = await asyncio.shield(self._once(request.request, decide))
        return plan

    async def command(self, command: spb.SweepCommand) -> spb.SweepAnswer:
        task = self._once(command.request, lambda: self._deliver(command))
        await asyncio.wait([task], timeout=_ANSWER_SECONDS)
        if not task.done():
            return spb.SweepAnswer(pending=True)
        return spb.SweepAnswer(result=json.dumps(task.result()))

    async def status(self, query: spb.SweepQuery) -> spb.SweepStatus:
        if (loop := self._loops.busy.get(query.run)) and query.wait > 0:
            await wait_at_most(min(query.wait, _ANSWER_SECONDS), loop.rest)
        if loop := self._loops.busy.get(query.run):
            return spb.SweepStatus(live=True, notices=loop.notices)
        return self._last_words.get(query.run) or spb.SweepStatus()

    async def list(self, query: spb.SweepQuery) -> spb.SweepFiles:
        live = query.run in self._loops.busy
        files = await asyncio.to_thread(lambda: mirror.listing(self._run(query.run)))
        files.live = live
        return files

    async def read(self, file: spb.SweepFile) -> spb.SweepFile:
        return await asyncio.to_thread(lambda: mirror.read(self._run(file.run), file))

    def _run(self, run_id: str) -> runs.SweepRun:
        if run := runs.by_id(self._home, run_id):
            return run
        raise IpyrayError(
            f"cluster `{self._cluster.name}` has no sweep {run_id}: it was run from "
            "another machine, or its folder has been deleted"
        )

    def _once(self, request: str, work: Callable[[], Any]) -> asyncio.Task[Any]:
        """A client sends a request again after a broken connection, and while it is pending."""
        if request not in self._requests:
            task = self._requests[request] = asyncio.create_task(work())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            if len(self._requests) > _REQUESTS_REMEMBERED:
                del self._requests[next(iter(self._requests))]
        return self._requests[request]

    async def _deliver(self, command: spb.SweepCommand) -> Any:
        # The kernel's upload stays pinned until the loop has saved and submitted it.
        pinned = self._blobs.claim(pb.JobSpec.FromString(command.job).id)
        line = {
            "request": command.request or uuid.uuid4().hex,
            "run": command.run,
            "name": command.name,
            "arguments": planning.checked_arguments(command),
            "job": base64.b64encode(command.job).decode(),
            "search": base64.b64encode(command.search).decode(),
        }
        if command.run not in self._loops.busy:
            await asyncio.to_thread(self._run, command.run)
        loop = self._loops.of(command.run)
        answer = loop.send(line)
        self._last_words.pop(command.run, None)
        with suppress(OSError):  # On a full disk, the loop has more to say.
            self._marks.mkdir(exist_ok=True)
            (self._marks / command.run).touch()
        if command.name in ("pause", "stop"):
            await asyncio.wait([answer], timeout=_STUCK_SECONDS)
            if not answer.done():
                loop.end()
                await asyncio.gather(answer, loop.task, return_exceptions=True)
                return await self._deliver(command) if command.name == "stop" else None
        result = await answer
        del pinned
        return result

    def _at_rest(self, run: str, status: spb.SweepStatus, clean: bool) -> None:
        (self._marks / run).unlink(missing_ok=True)
        self._last_words[run] = status
        if len(self._last_words) > _REQUESTS_REMEMBERED:
            del self._last_words[next(iter(self._last_words))]
        if not clean:
            spawn(self.tables.redraw(run, status.fault[1] if status.fault else ""))
