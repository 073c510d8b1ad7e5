"""One attempt at one part of a job: placing it, hearing from it, and stopping it."""

import asyncio
import functools
import math
import time
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ipyray_runtime.engine.interface import Engine, EngineError, PlacementGroup, RayFailure, Task
from ipyray_runtime.engine.resources import Demand, demand_of
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.event_loop import later, now, spawn, wait_at_most
from ipyray_runtime.gateway.faults import ending_for, fault_of
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.gateway.work.gpu_workers import GpuWorkers, likely_slots
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began
from ipyray_runtime.protocol.link_state import LOST_BEATS

if TYPE_CHECKING:
    from ipyray_runtime.gateway.work.actor import Replica
    from ipyray_runtime.gateway.work.job import GatewayJob

# From an interrupt to a kill. The promise is 2 s from the key press.
GRACE_SECONDS = 1.2
UNWIND_SECONDS = 60.0
# `check_silence` comes twice a second. Its calls are counted, since a pause is nobody's silence.
_CHECKS_UNTIL_SHOWN = 20
_CHECKS_UNTIL_LOST = 2 * LOST_BEATS
# After so many workers have declined a GPU run, or left under it, it gets a process of its own.
GPU_ATTEMPTS = 12


class RunObserver(Protocol):
    """The plain methods are on the path of every cell and call, and must be cheap."""

    def run_started(self, run: "Run") -> None:
        """`run.started` now names its node, worker and pid."""

    def run_ended(self, run: "Run", ending: pb.Ending) -> None:
        """However it ended. It may never have started."""

    def job_refused(self, spec: pb.JobSpec, fault: pb.Fault) -> None:
        """A job failed as a whole: unschedulable, timed out, an input lost, its actor dead."""

    def killing_worker(self, run: "Run") -> None:
        """The run ignored an interrupt or a timeout, so ipyray kills its worker."""

    async def explain_raised(self, run: "Run", ending: pb.Ending) -> None:
        """Add a note if the cell's exception is the symptom of a death or an exhausted limit."""

    async def explain_death(self, run: "Run", failure: RayFailure | None) -> pb.Fault:
        """A task's run ended with no word from its worker. Answer within a few seconds."""


class Launcher(NamedTuple):
    """What every run needs to be put on Ray, and to be heard from."""

    engine: Engine
    pools: Pools
    gpu_workers: GpuWorkers
    nodes: Nodes
    values: Values
    observer: RunObserver
    # Every run that Ray has been given and that may still be heard from.
    live: dict[str, "Run"]
    # The part of each assignment that tells a worker how to reach this gateway.
    link_details: pb.Assignment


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
        self.heard_at = now()
        self.last_output = ""
        self.link: WorkerLink | None = None
        self.task: Task | None = None
        self.stopping = False
        self.timed_out = False
        self._launcher = job.launcher
        self._group: PlacementGroup | None = None
        self._unwinding = self._executing = False
        self._checks = self._silent_checks = self._overdue_checks = self._messages_heard = 0
        self._shown_wait = ""
        self.gpu_slots: list[int] = []  # those that it has, or is expected to get
        self._gpu_pool = ""  # if its worker is to stay on its GPUs
        self._attempt = 0
        self._timers: list[asyncio.TimerHandle] = []
        # The worker's ending, an ending of the gateway's own, or what Ray said of a death.
        self._outcome: asyncio.Future[pb.Ending | RayFailure | None] = (
            asyncio.get_running_loop().create_future()
        )

    @property
    def demands(self) -> list[Demand]:
        return [demand_of(bundle) for bundle in self.part.bundles] or [self.job.demand]

    async def perform(self) -> pb.Ending:
        self._placing = spawn(self._place())
        try:
            outcome = await self._outcome
            if not isinstance(outcome, pb.Ending):
                return await self._explain(outcome)
            try:
                await self.job.blobs.take_results(outcome, self.task, self.started, self.job.log)
            except (EngineError, IpyrayError) as error:
                return ending_for(error)
            finally:
                if self.stopping and self.task and not self.replica:
                    self.task.cancel(force=False)  # for the Ray tasks that the cell started
                if self._gpu_pool:
                    self._leave_gpu_worker()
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
        self.heard_at = now()
        self._unwinding |= message.unwinding
        if message.HasField("declined") and message.declined.attempt == self._attempt:
            if self.replica and self.replica.ray:
                self.task = self.replica.tasks.submit_declined(self.replica.ray, self)
            else:
                self._place_again(list(message.declined.gpu_slots))
        if message.executing:
            self._start_time_limit()
        match event.WhichOneof("what"):
            case "started":
                self._begin(link, event.started)
            case "ending":
                if self.replica:
                    self.replica.tasks.note_end(self.task, link, stays=message.stays)
                self.retire()
                self.settle(event.ending)
            case "output":
                if self.replica:
                    self.replica.log(event.output)
                    if self._outcome.done():  # it could not be stopped, and its cell has ended
                        return
                if event.output.kind in (pb.Output.STDOUT, pb.Output.STDERR):
                    self.last_output = (self.last_output + event.output.text[-2000:])[-2000:]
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

    def _task_failed(self, attempt: int, failure: RayFailure) -> None:
        if attempt != self._attempt:
            return
        if self._gpu_pool and not self.started and failure.kind == "worker died":
            self._place_again(self.gpu_slots)  # it was giving way
        else:
            self.fail(failure)

    def _place_again(self, gpu_slots: list[int]) -> None:
        self._attempt += 1
        self.task, self.gpu_slots = None, gpu_slots
        self._placing.cancel()
        if self.stopping:
            self.settle(never_began())
        elif not self._outcome.done():
            self._placing = spawn(self._place())

    def _slots_of_warm_worker(self) -> list[int]:
        """Empty unless it is a GPU run whose worker may stay."""
        launcher, spec, gpus = self._launcher, self.job.spec, self.job.demand.get("GPU", 0)
        alone = spec.isolate or self.replica or self.part.bundles or self._attempt >= GPU_ATTEMPTS
        if alone or not (gpus and spec.gpu_idle):
            return []
        if not self.gpu_slots:
            tasks = (run for run in launcher.live.values() if not run.replica)
            held = [(run.demands[0].get("GPU", 0), run.gpu_slots) for run in tasks]
            nodes = (node for node in launcher.nodes.alive if self.node in ("", node.id))
            sizes = [int(node.resources.get("GPU", 0)) for node in nodes]
            actors = launcher.gpu_workers.held_by_actors()
            self.gpu_slots = likely_slots(gpus, [*held, *actors], sizes)
        return self.gpu_slots

    def _leave_gpu_worker(self) -> None:
        launcher, link = self._launcher, self.link
        # Ray may have given it the next run already.
        taken = any(run.link is link for run in launcher.live.values() if run is not self)
        if self.started and link and not taken:
            launcher.gpu_workers.keep(self.job.spec, self.started, link, self._gpu_pool)
            if self.task:
                launcher.gpu_workers.note_freeing(self._gpu_pool, self.task)

    @property
    def unheard(self) -> str:
        """If its worker's link has been silent for long, a status that says so."""
        if self._silent_checks < _CHECKS_UNTIL_SHOWN:
            return ""
        who = self.replica.title if self.replica else "its worker"
        return (
            f"no word from {who}, which Ray takes to be alive: "
            "it is busy in native code, is paused, or cannot reach the gateway"
        )

    def check_silence(self) -> None:
        link = self.link or (self.replica and self.replica.link)
        if link:
            silent = link.messages_heard == self._messages_heard
            self._silent_checks = self._silent_checks + 1 if silent else 0
            self._messages_heard = link.messages_heard
        if self.started and not self._outcome.done():
            self._checks += 1
            self._show_wait(self.started)
        if not (self.task and self.task.completed):
            return
        self._overdue_checks += 1
        overdue = min(self._overdue_checks, self._silent_checks) if link else self._overdue_checks
        if link and overdue == _CHECKS_UNTIL_SHOWN:
            link.disconnect()  # so that Ray is asked whether the process has ended since
        # A task's worker has waited for its link already. An actor has not.
        if overdue == (_CHECKS_UNTIL_LOST if self.replica else _CHECKS_UNTIL_SHOWN):
            self._later(0, self._give_up_on_link)
        elif now() - self.heard_at > 1:
            # It may have ended without a word, as when the store had no room for its results.
            self.heard_at = now()
            spawn(self._look_for_failure(self.task))

    def _show_wait(self, started: pb.Started) -> None:
        loading = self.job.is_open and self.job.spec.timeout and not self._executing
        wait = self.unheard
        if loading and not wait and self._checks >= _CHECKS_UNTIL_SHOWN:
            wait = "a worker is still loading a trial's inputs, which --timeout does not count"
        if wait != self._shown_wait:
            self._shown_wait = wait
            usual = "" if self.job.is_open else f"running on {started.node_name}"
            self.job.tell_watchers(self, pb.Event(waiting=wait or usual))

    def _give_up_on_link(self) -> None:
        ran = self.started or self.replica
        what = "it has run, but its result could not be sent" if ran else "it did not run"
        problem = (
            f"{what}: its worker cannot reach the gateway at {self._launcher.link_details.link}. "
            "A firewall between the nodes may be the cause."
        )
        self.retire()
        self.settle(ending_for(IpyrayError(problem)))

    async def _look_for_failure(self, task: Task) -> None:
        if failure := await task.hidden_failure():
            self.retire()
            self.settle(failure)

    def stop(self, *, timed_out: bool = False) -> None:
        """Interrupt it, and kill its worker if that does not help. A second call kills at once."""
        if self.stopping:
            self._give_up()
            return
        self.stopping, self.timed_out = True, timed_out
        link = self.link or (self.replica and self.replica.link)
        if self.task is None:
            self.settle(never_began())
        elif link:
            link.send(pb.ToWorker(run=self.id, interrupt=True))
        elif not self.replica:
            self.task.cancel(force=False)
        self._later(GRACE_SECONDS, self._escalate)

    def retire(self) -> None:
        """Nothing more will be heard from it."""
        self._launcher.live.pop(self.id, None)
        if self.replica:
            self.replica.free(self)

    async def _place(self) -> None:
        launcher, job = self._launcher, self.job
        try:
            if self.replica:
                await self.replica.admit(self)
            if job.awaited:
                await job.has_inputs.wait()
            assignment = self._assignment()
            if slots := self._slots_of_warm_worker():
                assignment.gpu_slots.extend(slots)
                assignment.attempt = self._attempt
                launcher.live[self.id] = self  # at once, so that the next run's guess counts it
            arguments = await job.blobs.arguments(self.part, assignment)
            if self._outcome.done():
                return
            launcher.live[self.id] = self
            if self.replica:
                assert self.replica.ray
                self.task = self.replica.tasks.submit(self.replica.ray, self, arguments)
                return
            placement = launcher.pools.placement(job.spec, self.demands[0], self.node, slots)
            self._gpu_pool = placement.runtime_env if slots else ""
            if self.part.bundles:
                self._group = await launcher.engine.reserve(self.demands)
                await self._group.ready()
            elif slots:
                await launcher.gpu_workers.freed(self._gpu_pool)
            await launcher.pools.warmed(placement)
            failed = functools.partial(self._task_failed, self._attempt)
            self.task = await launcher.engine.submit(placement, self._group, arguments, failed)
        except Exception as error:
            self.settle(ending_for(error))

    def _assignment(self) -> pb.Assignment:
        assignment = pb.Assignment(run=self.id, part=self.part, cpus=self.demands[0].get("CPU", 0))
        assignment.MergeFrom(self._launcher.link_details)
        gpus = range(math.ceil(self.demands[0].get("GPU", 0)))
        assignment.devices.extend(self.replica.devices if self.replica else gpus)
        if replica := self.replica:
            assignment.replica, assignment.ray_name = replica.id, replica.ray_name
            assignment.cpus = replica.actor.demand.get("CPU", 0)
            assignment.concurrency = replica.actor.concurrency
            assignment.environment.update(replica.environment)
            assignment.define_actor = self.job.spec.HasField("define_actor")
            assignment.keep_state = self.job.keeps_state
            assignment.predecessors.extend(self.job.predecessors)
        return assignment

    def _begin(self, link: WorkerLink, started: pb.Started) -> None:
        started.node_name = self._launcher.nodes.name_of(started.node)
        self.link, self.started, self.started_at = link, started, time.time()
        ask = self._launcher.engine.process_has_ended
        link.process_has_ended = functools.partial(ask, started.node, started.pid)
        if self.replica:
            self.replica.started = started
        if started.gpus:
            self.gpu_slots = list(started.gpu_slots)
            gpu_workers = self._launcher.gpu_workers
            gpu_workers.clear(started.worker, started.node, started.gpus, self._gpu_pool)
        self._launcher.observer.run_started(self)
        self.job.note_start(self)
        if self.stopping:
            link.send(pb.ToWorker(run=self.id, interrupt=True))

    def _start_time_limit(self) -> None:
        if self.job.is_open and self.job.spec.timeout and not self._executing:
            self._executing, self.started_at = True, time.time()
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
            self._launcher.observer.killing_worker(self)
            detail = "It did not stop, so its worker was killed, and none of its changes came back."
            if lost := self._launcher.values.references_of(self.started.worker):
                names = ", ".join(reference.description for reference in lost[:10])
                detail += f" Lost with the worker that owned them: {names}."
        else:
            detail = never_began().detail
        if not self.replica:
            self.task.cancel(force=True)
            self.task = None
        self.settle(
            pb.Ending(kind=pb.Ending.CANCELLED, detail=detail, still_running=bool(self.replica))
        )

    async def _explain(self, failure: RayFailure | None) -> pb.Ending:
        if failure and failure.kind == "cancelled" and self.stopping:
            return pb.Ending(kind=pb.Ending.CANCELLED) if self.started else never_began()
        if self.link:
            # Its last output may still be in the socket.
            self._launcher.live[self.id] = self
            await wait_at_most(0.3, self.link.closed)
            self.link.send(pb.ToWorker(run=self.id, interrupt=True))  # it may outlive its node
            self.retire()
        fault = fault_of(failure) or await self._launcher.observer.explain_death(self, failure)
        return pb.Ending(kind=pb.Ending.FAULT, fault=fault)

    def _later(self, seconds: float, callback: Callable[..., None], *args: object) -> None:
        if not self._outcome.done():
            self._timers.append(later(seconds, callback, *args))
