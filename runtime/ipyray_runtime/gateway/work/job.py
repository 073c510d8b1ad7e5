"""A job: parts that share one piece of work, and the events that they give."""

import asyncio
import functools
import sys
import time
from collections.abc import Awaitable, Callable, Reversible
from typing import Literal, NamedTuple

from humanfriendly import format_timespan

from ipyray_runtime.engine.resources import copies_that_fit, demand_of
from ipyray_runtime.errors import IpyrayError, RemoteTimeout, WorkerDied
from ipyray_runtime.gateway.event_loop import later, now, spawn
from ipyray_runtime.gateway.faults import ending_for, fault_for
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.batches import BatchRun, PartQueue, QueuedPart
from ipyray_runtime.gateway.work.event_log import EventLog
from ipyray_runtime.gateway.work.job_blobs import JobBlobs
from ipyray_runtime.gateway.work.run import Launcher, Run
from ipyray_runtime.protocol import gateway_pb2 as pb

State = Literal["queued", "running", "done", "failed", "cancelled"]

# A map whose first items all fail has a fault in its cell, and the rest would fail too.
FAILURES_TO_GIVE_UP = 5
_TICK_SECONDS = 0.5
_IN_DOUBT = "This item was in the same batch, and may have run."


class Reason(NamedTuple):
    """Why a run has not started."""

    text: str
    blocked: bool  # by other work, and not merely starting


class GatewayJob:
    """Gives each part a run, retries it after a death, and ends when all parts have."""

    def __init__(
        self,
        spec: pb.JobSpec,
        blobs: JobBlobs,
        launcher: Launcher,
        why_waiting: Callable[[Run], Reason],
        on_end: Callable[["GatewayJob"], None],
    ) -> None:
        self.spec, self.blobs, self.launcher = spec, blobs, launcher
        self._why_waiting, self._on_end = why_waiting, on_end
        self.id = spec.id
        self.kernel = spec.origin.kernel  # the one whose variable holds it
        self.log = EventLog()
        self.demand = demand_of(spec.resources)
        self.state: State = "queued"
        self.detail = ""
        self.labels: list[str] = []
        self.runs: dict[int, Run] = {}
        self.parts = self.parts_ended = self.parts_cancelled = 0
        self.submitted = time.time()
        self.ended: float | None = None
        self.watchers = 0
        self.submitted_at = self.ended_at = self.unwatched_since = now()  # on the loop's clock
        self.unread = bool(spec.name)  # without a name, no later kernel could ask for it
        self.stopping = False
        self.called_off = False  # cancelled or failed as a whole, and not by a part's failure
        # For an actor's own cell.
        self.keeps_state = False
        self.predecessors: list[int] = []
        # Awaited with the endings once no part is left. It may call `start_over`.
        self.conclude: Callable[[list[tuple[Run, pb.Ending]]], Awaitable[None]] | None = None
        self._endings: list[tuple[Run, pb.Ending]] = []
        self._concluding = False
        # See input_jobs.py.
        self.awaited: dict[str, GatewayJob] = {}
        self.dependents: list[Callable[[], None]] = []
        self.queue = PartQueue()
        self._retried: dict[int, int] = {}
        self._finished = pb.Finished()
        self._failures = 0
        self._time_left = spec.timeout
        self._timed_out = False
        self._timers = [later(_TICK_SECONDS, self._tick)]

    @functools.cached_property
    def has_inputs(self) -> asyncio.Event:
        return asyncio.Event()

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
        return self.launcher.nodes.find(self.spec.node).id if self.spec.node else ""

    def add(self, part: pb.Part, node: str = "", replica: Replica | None = None) -> None:
        self.parts += 1
        self.queue.append(QueuedPart(part, node, replica))

    def put_back(self, parts: Reversible[pb.Part], node: str) -> None:
        if not self.stopping:
            self.queue.extendleft(QueuedPart(part, node) for part in reversed(parts))

    def move_on(self, run: Run, ending: pb.Ending, part: pb.Part) -> None:
        """A batch has ended one part, and begun the next."""
        self._end_part(run, ending, wake=False)
        self.runs[part.index] = self.runs.pop(run.part.index)
        run.part = part
        self.note_start(run)

    def end_unrun(self, part: pb.Part, ending: pb.Ending) -> None:
        self._end_part(Run(self, part), ending)

    def cancel_part(self, index: int) -> None:
        if run := self.runs.get(index):
            run.stop()
        for other in self.runs.values() if run is None else ():
            if isinstance(other, BatchRun):
                other.withdraw(index)

    def add_copy(self, index: int, label: str, node: str = "", on: Replica | None = None) -> None:
        """One of several parts that the gateway makes of one, each with a seed of its own."""
        part, template = pb.Part(index=index, label=label), self.spec.parts[0]
        if template.HasField("seed"):
            part.seed = (template.seed + index) % 2**63
        self.add(part, node, on)
        self.labels.append(label)

    def run_on(self, replicas: list[Replica], *, by_rank: bool = False) -> None:
        for index, replica in enumerate(replicas):
            self.add_copy(replica.rank if by_rank else index, replica.label, on=replica)
        self.launch()

    def launch(self) -> None:
        """Run the parts that were added. Ray sees only a few more than can run at once."""
        spec = self.spec
        # A trial's time limit is its run's.
        batches = spec.mapped or (self.is_open and not spec.timeout)
        batches = batches and not spec.isolate and "GPU" not in self.demand
        fit = self._fit() if self.queue and (batches or spec.mapped) else 0
        window = self._window(fit) if spec.mapped else sys.maxsize
        # Towards the end, each batch leaves some for the other workers.
        most = -(-len(self.queue) // max(1, window if spec.mapped else fit))
        while self.queue and len(self.runs) < window:
            part, node, replica = self.queue.popleft()
            run = self.runs[part.index] = (
                BatchRun(self, part, node, self.queue.take_following(most - 1))
                if batches and not part.bundles
                else Run(self, part, node, replica)
            )
            spawn(self._run_part(run))
        if not self.runs and (self.stopping or not self.is_open):
            self._finish()

    def _fit(self) -> int:
        return copies_that_fit(self.demand, [node.resources for node in self.launcher.nodes.alive])

    def _window(self, fit: int) -> int:
        grows = self.launcher.nodes.addable or self.launcher.nodes.open_ended
        # A GPU run's pool depends on which GPU is free, so it queues in Ray only for an autoscaler.
        return max(1, fit) if self.spec.gpu_idle and not grows else 2 * fit + 2

    def cancel(self) -> None:
        self.called_off = True
        if not self.stopping:
            self._finished.cancelled = True
        self._stop()

    def abort(self, error: BaseException) -> None:
        self.called_off = True
        if not self.stopping:
            self._finished.fault.CopyFrom(fault_for(error))
            self.launcher.observer.job_refused(self.spec, self._finished.fault)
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
            self._timers.append(later(self._time_left, self._time_out))
        if self.ended is None and (first or not self.spec.mapped):
            self.state, self.detail = "running", ""
            event = pb.Event(part=run.part.index, started=run.started)
            self.log.append(event, wake=self.spec.kind != pb.JobSpec.WAITED)

    def start_over(self) -> None:
        """Forget that parts have failed, so that they can be added again."""
        self._finished.ClearField("failed_part")
        self.stopping, self._failures, self.labels = False, 0, []
        self.parts = self.parts_ended = self.parts_cancelled = 0

    async def _conclude(self) -> None:
        conclude, endings, self.conclude, self._endings = self.conclude, self._endings, None, []
        assert conclude
        try:
            await conclude(endings)
        except Exception as error:
            self.abort(error)
        self._concluding = False
        if not self.runs:
            self._finish()

    def _finish(self) -> None:
        if self.ended is not None or self._concluding:
            return
        if self.conclude:
            self._concluding = True
            spawn(self._conclude())
            return
        finished = self._finished
        failed = finished.HasField("fault") or finished.HasField("failed_part")
        self.state = "failed" if failed else "cancelled" if finished.cancelled else "done"
        self.detail = finished.fault.message or (self.detail if failed else "")
        self.ended, self.ended_at = time.time(), now()
        for timer in self._timers:
            timer.cancel()
        self.blobs.drop_inputs()
        self.log.append(pb.Event(finished=finished))
        while self.dependents:  # first, since a released job's results go with its end
            self.dependents.pop()()
        self._on_end(self)

    @property
    def succeeded(self) -> bool:
        return not self.stopping and not self._failures

    async def _run_part(self, run: Run) -> None:
        while True:
            try:
                ending = await run.perform()
            except Exception as error:
                ending = ending_for(error)
            if self.is_open and run.timed_out and ending.kind != pb.Ending.FAULT:
                timeout = RemoteTimeout(
                    f"it did not finish in {format_timespan(self.spec.timeout)}"
                )
                ending.MergeFrom(ending_for(timeout))
            if ending.kind == pb.Ending.RAISED:
                await self.launcher.observer.explain_raised(run, ending)
            self.launcher.observer.run_ended(run, ending)
            if not (attempt := self._retry(run, run.part, ending)):
                break
            cause = ending.fault.message.partition("\n")[0]
            self.notify(f"{cause} Running it again ({attempt} of {self.spec.retries}).")
            self._settle_doubts(run, ending)
            run = self.runs[run.part.index] = Run(self, run.part, run.node)
            self.launch()
        del self.runs[run.part.index]
        self._end_part(run, ending)
        self._settle_doubts(run, ending)
        self.launch()

    def _retry(self, run: Run, part: pb.Part, ending: pb.Ending) -> int:
        """The number of the retry that this ending earns the part, or 0."""
        used = self._retried.get(part.index, 0)
        if used >= self.spec.retries or run.stopping or ending.fault.error != WorkerDied.__name__:
            return 0
        self._retried[part.index] = used + 1
        return used + 1

    def _settle_doubts(self, run: Run, ending: pb.Ending) -> None:
        """An item that may have begun runs again only as a retry."""
        for part in run.in_doubt if isinstance(run, BatchRun) else ():
            if self._retry(run, part, ending):
                self.put_back([part], run.node)
            else:
                lost = pb.Ending(kind=pb.Ending.FAULT, fault=ending.fault, notes=[_IN_DOUBT])
                self.end_unrun(part, lost)

    def _end_part(self, run: Run, ending: pb.Ending, *, wake: bool = True) -> None:
        if self.ended is not None:  # its first items all failed
            return
        self.parts_ended += 1
        self.parts_cancelled += ending.kind == pb.Ending.CANCELLED
        if self.conclude:
            self._endings.append((run, ending))
        if run.replica and ending.interface:
            run.replica.actor.interface = ending.interface
        self.log.append(pb.Event(part=run.part.index, ending=ending), wake=wake)
        if self.is_open or ending.kind not in (pb.Ending.RAISED, pb.Ending.FAULT):
            return
        self._failures += 1
        if self._failures == 1 and not self.stopping:
            self._finished.failed_part = run.part.index
            raised = ending.raised
            self.detail = ending.fault.message or f"{raised.type_name}: {raised.message[:500]}"
        # Ranks wait for each other, so the rest of a group would hang.
        all_fail = self._failures == self.parts_ended == FAILURES_TO_GIVE_UP and self.spec.mapped
        if (run.replica or all_fail) and not self.stopping:
            self._stop()

    def _stop(self) -> None:
        if self.ended is not None:
            return
        self.stopping = True
        self.queue.clear()
        for run in list(self.runs.values()):
            run.stop(timed_out=self._timed_out)
        if not self.runs:
            self._finish()

    def _time_out(self, reason: str = "") -> None:
        self._timed_out = True
        limit = format_timespan(self.spec.timeout)
        self.abort(RemoteTimeout(f"{self.title} did not finish in {limit}{reason}."))

    def _input_awaited(self) -> Reason | None:
        if (source := next(iter(self.awaited.values()), None)) is None:
            return None
        return Reason(f"waiting for its input, the job of {source.title}", True)

    def _tick(self) -> None:
        self._timers[0] = later(_TICK_SECONDS, self._tick)
        queued = [run for run in self.runs.values() if not run.started and not run.stopping]
        if not queued or (self.spec.mapped and len(queued) < len(self.runs)):
            return
        try:
            reason = self._input_awaited() or self._why_waiting(queued[0])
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
