"""A job: parts that share one piece of work, and the events that they give."""

import asyncio
import collections
import time
from typing import TYPE_CHECKING, Literal

from humanfriendly import format_timespan

from ipyray_runtime.engine.launch import Arguments
from ipyray_runtime.engine.resources import copies_that_fit, demand_of
from ipyray_runtime.errors import IpyrayError, RemoteTimeout, WorkerDied
from ipyray_runtime.gateway import waiting
from ipyray_runtime.gateway.event_log import EventLog
from ipyray_runtime.gateway.faults import ending_for, fault_for
from ipyray_runtime.gateway.job_blobs import JobBlobs
from ipyray_runtime.gateway.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb

if TYPE_CHECKING:
    from ipyray_runtime.gateway.core import Gateway
    from ipyray_runtime.gateway.replica import Replica

State = Literal["queued", "running", "done", "failed", "cancelled"]

# A map whose first items all fail has a fault in its cell, and the rest would fail too.
FAILURES_TO_GIVE_UP = 5
_TICK_SECONDS = 0.5


class GatewayJob:
    def __init__(self, gateway: "Gateway", spec: pb.JobSpec) -> None:
        self.gateway = gateway
        self.spec = spec
        self.id = spec.id
        self.kernel = spec.origin.kernel  # the one whose variable holds it
        self.log = EventLog()
        self.blobs = JobBlobs(gateway, spec)
        self.demand = demand_of(spec.resources)
        self.state: State = "queued"
        self.detail = ""
        self.labels: list[str] = []
        self.runs: dict[int, Run] = {}
        self.parts = self.parts_ended = 0
        self.submitted = time.time()
        self.ended: float | None = None
        self.finished = asyncio.Event()
        self.watchers = 0
        self.unwatched_since = time.monotonic()
        self.unread = bool(spec.name)  # without a name, no later kernel could ask for it
        self.stopping = False
        self._queue: collections.deque[tuple[pb.Part, str, Replica | None]] = collections.deque()
        self._verdict = pb.Finished()
        self._failures = 0
        self._time_left = spec.timeout
        self._timed_out = False
        self._timers = [asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)]

    @property
    def is_open(self) -> bool:
        return self.spec.kind == pb.JobSpec.OPEN

    @property
    def title(self) -> str:
        """How messages name it."""
        number = self.spec.origin.cell_number
        cell = f"cell {number}" if number else "a script"
        return f"`{self.spec.name}` ({cell})" if self.spec.name else cell

    def pinned_node(self) -> str:
        return self.gateway.nodes.find(self.spec.node).id if self.spec.node else ""

    def add(self, part: pb.Part, node: str = "", replica: "Replica | None" = None) -> None:
        self.parts += 1
        self._queue.append((part, node, replica))

    def launch(self) -> None:
        """Run the parts that were added. Ray sees only a few more than can run at once."""
        supplies = [node.resources for node in self.gateway.nodes.alive]
        window = 2 * copies_that_fit(self.demand, supplies) + 2
        while self._queue and (len(self.runs) < window or not self.spec.mapped):
            run = Run(self, *self._queue.popleft())
            self.runs[run.part.index] = run
            self.gateway.spawn(self._see_through(run))
        if not self.runs and (self.stopping or not self.is_open):
            self.conclude()

    def conclude(self) -> None:
        """Called when no part is left."""
        self.finish()

    def cancel(self) -> None:
        if not self.stopping:
            self._verdict.cancelled = True
        self._stop()

    def cancel_part(self, index: int) -> None:
        if run := self.runs.get(index):
            run.stop()

    def abort(self, error: BaseException) -> None:
        if not self.stopping:
            self._verdict.fault.CopyFrom(fault_for(error))
            self.gateway.observer.job_refused(self.spec, self._verdict.fault)
            self._stop()

    def notify(self, text: str) -> None:
        """Put a line from ipyray in the owning cell."""
        if self.ended is None:
            self.log.append(pb.Event(notice=text))

    def tell_watchers(self, run: Run, event: pb.Event) -> None:
        if self.ended is None:
            event.part = run.part.index
            if event.HasField("message"):
                event.message.part = run.part.index
            self.log.append(event)

    def note_start(self, run: Run) -> None:
        assert run.started
        first = self.state == "queued"
        if first and self._time_left and not self.is_open:
            self._timers.append(
                asyncio.get_running_loop().call_later(self._time_left, self._time_out)
            )
        if self.ended is None and (first or not self.spec.mapped):
            self.state, self.detail = "running", ""
            event = pb.Event(part=run.part.index, started=run.started)
            self.log.append(event, wake=self.spec.kind != pb.JobSpec.WAITED)

    async def arguments_for(self, run: Run) -> Arguments:
        return await self.blobs.arguments(run.part, self.assignment_for(run))

    def assignment_for(self, run: Run) -> pb.Assignment:
        assignment = pb.Assignment(
            run=run.id,
            part=run.part,
            cpus=run.demands[0].get("CPU", 0),
            link=self.gateway.links.address,
            link_secret=self.gateway.links.secret,
            cluster=self.gateway.cluster.id,
        )
        if run.replica:
            run.replica.fill_in(assignment)
        return assignment

    async def take_results(self, run: Run, ending: pb.Ending) -> None:
        await self.blobs.take_results(run, ending)

    def finish(self) -> None:
        if self.ended is not None:
            return
        verdict = self._verdict
        failed = verdict.HasField("fault") or verdict.HasField("failed_part")
        self.state = "failed" if failed else "cancelled" if verdict.cancelled else "done"
        self.detail = verdict.fault.message or (self.detail if failed else "")
        self.ended = time.time()
        for timer in self._timers:
            timer.cancel()
        self.blobs.drop_inputs()
        self.log.append(pb.Event(finished=verdict))
        self.finished.set()
        self.gateway.jobs.note_end(self)

    @property
    def succeeded(self) -> bool:
        return not self.stopping and not self._failures

    async def _see_through(self, run: Run) -> None:
        retries = self.spec.retries
        while True:
            try:
                ending = await run.perform()
            except Exception as error:
                ending = ending_for(error)
            if run.timed_out and ending.kind != pb.Ending.FAULT:
                self._blame_timeout(ending)
            if ending.kind == pb.Ending.RAISED:
                await self.gateway.observer.explain_raised(run, ending)
            self.gateway.observer.run_ended(run, ending)
            if not retries or run.stopping or ending.fault.error != WorkerDied.__name__:
                break
            retries -= 1
            cause = ending.fault.message.partition("\n")[0]
            self.notify(
                f"{cause} Running it again ({self.spec.retries - retries} of {self.spec.retries})."
            )
            run = self.runs[run.part.index] = Run(self, run.part, run.node)
        del self.runs[run.part.index]
        self.end_part(run, ending)
        self.launch()

    def end_part(self, run: Run, ending: pb.Ending) -> None:
        self.parts_ended += 1
        if run.replica and ending.interface:
            run.replica.actor.interface = ending.interface
        self.log.append(pb.Event(part=run.part.index, ending=ending))
        if self.is_open or ending.kind not in (pb.Ending.RAISED, pb.Ending.FAULT):
            return
        self._failures += 1
        if self._failures == 1 and not self.stopping:
            self._verdict.failed_part = run.part.index
            raised = ending.raised
            self.detail = ending.fault.message or f"{raised.type_name}: {raised.message[:500]}"
        # Ranks wait for each other, so the rest of a group would hang.
        hopeless = self._failures == self.parts_ended == FAILURES_TO_GIVE_UP and self.spec.mapped
        if (run.replica or hopeless) and not self.stopping:
            self._stop(conclude=False)

    def _stop(self, *, conclude: bool = True) -> None:
        if self.ended is not None:
            return
        self.stopping = True
        self._queue.clear()
        for run in list(self.runs.values()):
            run.stop(timed_out=self._timed_out)
        if conclude and not self.runs:
            self.conclude()

    def _time_out(self, reason: str = "") -> None:
        self._timed_out = True
        limit = format_timespan(self.spec.timeout)
        self.abort(RemoteTimeout(f"{self.title} did not finish in {limit}{reason}."))

    def _blame_timeout(self, ending: pb.Ending) -> None:
        if self.is_open:
            ending.kind = pb.Ending.FAULT
            message = f"it did not finish in {format_timespan(self.spec.timeout)}"
            ending.fault.CopyFrom(fault_for(RemoteTimeout(message)))

    def _tick(self) -> None:
        self._timers[0] = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        queued = [run for run in self.runs.values() if not run.started and not run.stopping]
        if not queued or (self.spec.mapped and len(queued) < len(self.runs)):
            return
        try:
            reason = waiting.reason_for(self.gateway, queued[0])
        except IpyrayError as error:
            if self.is_open:
                queued[0].settle(ending_for(error))
            else:
                self.abort(error)
            return
        if self.is_open and len(queued) < len(self.runs):
            return
        if reason.text != self.detail:
            self.detail = reason.text
            self.log.append(pb.Event(part=queued[0].part.index, waiting=reason.text))
        # Starting a process is no part of the user's time; waiting for others is.
        if reason.blocked and self._time_left and self.state == "queued" and not self.is_open:
            self._time_left = max(self._time_left - _TICK_SECONDS, 1e-3)
            if self._time_left <= 1e-3:
                self._time_out(f": it was still {reason.text}")


def part_like(template: pb.Part, index: int, label: str) -> pb.Part:
    """One of several parts that the gateway makes of one, each with a seed of its own."""
    part = pb.Part(index=index, label=label)
    if template.HasField("seed"):
        part.seed = (template.seed + index) % 2**63
    return part
