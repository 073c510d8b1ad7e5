"""One attempt at one part of a job: placing it, hearing from it, and stopping it."""

import asyncio
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING

from ipyray_runtime.engine.failures import EngineError, RayFailure
from ipyray_runtime.engine.launch import PlacementGroup, Task
from ipyray_runtime.engine.resources import Demand, demand_of
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.faults import ending_for, fault_of
from ipyray_runtime.gateway.links import WorkerLink
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb

if TYPE_CHECKING:
    from ipyray_runtime.gateway.job import GatewayJob
    from ipyray_runtime.gateway.replica import Replica

# From an interrupt to a kill. The promise is 2 s from the key press.
GRACE_SECONDS = 1.2
UNWIND_SECONDS = 60.0
# After a worker's link has closed, how long Ray may take to say why.
RAY_VERDICT_SECONDS = 2.0
NEVER_BEGAN = "It had not begun, and will not run."


class Run:
    def __init__(
        self, job: "GatewayJob", part: pb.Part, node: str = "", replica: "Replica | None" = None
    ) -> None:
        self.id = uuid.uuid4().hex
        self.job = job
        self.part = part
        self.node = node  # the node that it is pinned to
        self.replica = replica
        self.started: pb.Started | None = None
        self.started_at = 0.0
        self.heard_at = time.time()
        self.last_output = ""
        self.link: WorkerLink | None = None
        self.task: Task | None = None
        self.stopping = False
        self.timed_out = False
        self._gateway = job.gateway
        self._group: PlacementGroup | None = None
        self._unwinding = False
        self._placing: asyncio.Task[None] | None = None
        self._timers: list[asyncio.TimerHandle] = []
        # The worker's ending, an ending of the gateway's own, or what Ray said of a death.
        self._outcome: asyncio.Future[pb.Ending | RayFailure | None] = (
            asyncio.get_running_loop().create_future()
        )

    @property
    def demands(self) -> list[Demand]:
        return [demand_of(bundle) for bundle in self.part.bundles] or [self.job.demand]

    async def perform(self) -> pb.Ending:
        self._placing = self._gateway.spawn(self._place())
        try:
            outcome = await self._outcome
            if not isinstance(outcome, pb.Ending):
                return await self._explain(outcome)
            try:
                await self.job.take_results(self, outcome)
            except (EngineError, IpyrayError) as error:
                return ending_for(error)
            finally:
                if self.stopping and self.task and not self.replica:
                    self.task.cancel(force=False)  # for the Ray tasks that the cell started
            return outcome
        finally:
            self._placing.cancel()
            for timer in self._timers:
                timer.cancel()
            if self._group:
                self._group.remove()
            if not (self.replica and self.task):
                self.retire()
            self.task = None

    def hear(self, link: WorkerLink, message: pb.FromWorker) -> None:
        event = message.event
        self.heard_at = time.time()
        self._unwinding |= message.unwinding
        match event.WhichOneof("what"):
            case "started":
                self._begin(link, event.started)
            case "ending":
                self.retire()
                self.settle(event.ending)
            case "output" if self._outcome.done() and self.replica:
                self.replica.log(event.output)
            case "output":
                if event.output.kind in (pb.Output.STDOUT, pb.Output.STDERR):
                    self.last_output = (self.last_output + event.output.text[-2000:])[-2000:]
                if self.replica:
                    self.replica.log(event.output)
                self.job.tell_watchers(self, event)
            case "message" | "notice" | "waiting":
                self.job.tell_watchers(self, event)

    def settle(self, outcome: pb.Ending | RayFailure | None) -> None:
        if not self._outcome.done():
            self._outcome.set_result(outcome)

    def fail(self, failure: RayFailure | None) -> None:
        """Its process has died, or Ray will not run it."""
        if self.replica and (failure is None or failure.kind not in ("store full", "cancelled")):
            self.replica.died(failure)  # which settles all of its runs
        else:
            self.retire()
            self.settle(failure)

    async def check_silence(self) -> None:
        """Its task may have ended without a word, as when the store had no room for its results."""
        if self.task and (failure := await self.task.hidden_failure()):
            self.retire()
            self.settle(failure)

    def lose_link(self) -> None:
        if not self.replica:
            self._later(RAY_VERDICT_SECONDS, self.fail, None)

    def stop(self, *, timed_out: bool = False) -> None:
        """Interrupt it, and kill its worker if that does not help. A second call kills at once."""
        if self.stopping:
            self._give_up()
            return
        self.stopping, self.timed_out = True, timed_out
        link = self.link or (self.replica and self.replica.link)
        if self.task is None:
            self.settle(pb.Ending(kind=pb.Ending.CANCELLED, detail=NEVER_BEGAN))
        elif link:
            link.send(pb.ToWorker(run=self.id, interrupt=True))
        elif not self.replica:
            self.task.cancel(force=False)
        self._later(GRACE_SECONDS, self._escalate)

    def retire(self) -> None:
        """Nothing more will be heard from it."""
        self._gateway.links.runs.pop(self.id, None)
        if self.replica:
            self.replica.free(self)

    async def _place(self) -> None:
        gateway, job = self._gateway, self.job
        try:
            if self.replica:
                await self.replica.admit(self)
            arguments = await job.arguments_for(self)
            if self._outcome.done():
                return
            gateway.links.runs[self.id] = self
            if self.replica:
                self.task = self.replica.submit(arguments, self.fail)
                return
            placement = gateway.pools.placement(job.spec, self.demands[0], self.node)
            if self.part.bundles:
                self._group = await gateway.launcher.reserve(self.demands)
                await self._group.ready()
            await gateway.pools.warmed(placement)
            self.task = await gateway.launcher.submit(placement, self._group, arguments, self.fail)
        except Exception as error:
            self.settle(ending_for(error))

    def _begin(self, link: WorkerLink, started: pb.Started) -> None:
        started.node_name = self._gateway.nodes.name_of(started.node)
        self.link, self.started, self.started_at = link, started, time.time()
        if self.replica:
            self.replica.started = started
        self._gateway.observer.run_started(self)
        self.job.note_start(self)
        if self.stopping:
            link.send(pb.ToWorker(run=self.id, interrupt=True))
        elif self.job.is_open and self.job.spec.timeout:
            self._later(self.job.spec.timeout, self._time_out)

    def _time_out(self) -> None:
        if not self.stopping:
            self.stop(timed_out=True)

    def _escalate(self) -> None:
        if self._unwinding:
            self._later(UNWIND_SECONDS, self._give_up)
        else:
            self._give_up()

    def _give_up(self) -> None:
        if self._outcome.done() or self.task is None:
            return
        if self.replica:
            name = self.replica.actor.name
            detail = (
                f"It could not be stopped, and is still running in {self.replica.title}; "
                f"`%actor kill {name}` or `%actor restart {name}` ends it, and the actor's state."
            )
        elif self.started:
            self._gateway.observer.killing_worker(self)
            detail = "It did not stop, so its worker was killed, and none of its changes came back."
            if lost := self._gateway.values.references_of(self.started.worker):
                names = ", ".join(reference.description for reference in lost[:10])
                detail += f" Lost with the worker that owned them: {names}."
        else:
            detail = NEVER_BEGAN
        if not self.replica:
            self.task.cancel(force=True)
            self.task = None
        self.settle(
            pb.Ending(kind=pb.Ending.CANCELLED, detail=detail, still_running=bool(self.replica))
        )

    async def _explain(self, failure: RayFailure | None) -> pb.Ending:
        if failure and failure.kind == "cancelled" and self.stopping:
            return pb.Ending(kind=pb.Ending.CANCELLED, detail=NEVER_BEGAN)
        if self.link:
            # Its last output may still be in the socket.
            self._gateway.links.runs[self.id] = self
            with suppress(TimeoutError):
                await asyncio.wait_for(self.link.closed.wait(), 0.3)
            self.link.send(pb.ToWorker(run=self.id, interrupt=True))  # it may outlive its node
            self.retire()
        fault = fault_of(failure) or await self._gateway.observer.explain_death(self, failure)
        return pb.Ending(kind=pb.Ending.FAULT, fault=fault)

    def _later(self, seconds: float, callback: Callable[..., None], *args: object) -> None:
        if not self._outcome.done():
            self._timers.append(asyncio.get_running_loop().call_later(seconds, callback, *args))
