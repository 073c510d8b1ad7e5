"""An actor, and the processes that are its replicas."""

import asyncio
import collections
import hashlib
import math
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Protocol

from ipyray_runtime.engine.interface import ActorHandle, RayFailure, Seat
from ipyray_runtime.engine.resources import demand_of
from ipyray_runtime.errors import ActorDied
from ipyray_runtime.gateway.event_loop import spawn
from ipyray_runtime.gateway.faults import fault_for, fault_of
from ipyray_runtime.gateway.work.actor_tasks import ActorTasks
from ipyray_runtime.gateway.work.job_blobs import PinnedInputs
from ipyray_runtime.gateway.work.replica_run import ReplicaRun
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_error
from ipyray_runtime.protocol.naming import registered_name, replica_name

LOG_LINES = 2000
_LINE_CHARACTERS = 2000


class ActorObserver(Protocol):
    """What the monitor is told and asked about actors."""

    def actor_created(self, replica: "Replica") -> None:
        """Also after a restart, and for an actor found by a new gateway. See `replica.ray`."""

    def killing_actor(self, replica: "Replica", reason: str) -> None:
        """The user asked for it: by a kill, a restart, or running its cell again."""

    async def explain_actor_death(self, replica: "Replica", failure: RayFailure | None) -> pb.Fault:
        """Asked once for each death, busy or idle; `replica.running` holds its calls."""


class GatewayActor:
    """One `%%actor` cell's replicas. `on_crash` may restart one, and says so if it does."""

    def __init__(
        self,
        spec: pb.JobSpec,
        inputs: PinnedInputs,
        folder: Path,
        observer: ActorObserver,
        on_crash: Callable[["Replica"], str],
    ) -> None:
        self.spec, self.observer, self.on_crash = spec, observer, on_crash
        self.inputs = inputs  # of its cell, for a restart
        self.notebook, self.name = spec.origin.notebook, spec.name
        self.demand = demand_of(spec.resources)
        self.group = spec.define_actor.replicas > 0
        self.concurrency = spec.define_actor.concurrency or 1
        self.replicas = [Replica(self, rank) for rank in range(spec.define_actor.replicas or 1)]
        self.interface = ""
        # In its Ray names, and in those of the last successor that was started beside it.
        self.generation = self.last_generation = 0
        self.news: list[str] = []  # for whoever uses it next
        self.lines: collections.deque[str] = collections.deque(maxlen=LOG_LINES)
        self._file = folder / hashlib.sha256(self.replicas[0].ray_name.encode()).hexdigest()

    @property
    def state(self) -> str:
        states = {replica.state for replica in self.replicas}
        return next(state for state in ("dead", "starting", "alive") if state in states)

    def holding(self) -> pb.Holding:
        return pb.Holding(
            kind=pb.Holding.ACTOR,
            name=self.name,
            state=self.state,
            interface=self.interface,
            replicas=self.spec.define_actor.replicas,
        )

    def save(self) -> None:
        """So that the next gateway finds it."""
        holding = self.holding()
        holding.job.CopyFrom(self.spec)
        holding.key = f"{self.generation} {self.last_generation}"
        with suppress(OSError):  # on a full disk, the actor still serves this gateway
            self._file.parent.mkdir(exist_ok=True)
            self._file.write_bytes(holding.SerializeToString())

    async def kill(self, reason: str) -> None:
        self._file.unlink(missing_ok=True)
        await asyncio.gather(*(replica.kill(reason) for replica in self.replicas))


class Replica:
    """One process of an actor, from its creation to its death. A restart makes a new one."""

    def __init__(self, actor: GatewayActor, rank: int, restarts: int = 0) -> None:
        self.id = uuid.uuid4().hex
        self.actor = actor
        self.rank = rank
        self.restarts = restarts
        self.ray_name = replica_name(actor.notebook, actor.name, rank)
        self.ray: ActorHandle | None = None
        self.tasks = ActorTasks()
        self.accepts_runs = False
        self._may_restart = False
        self.link: WorkerLink | None = None
        self.started: pb.Started | None = None
        self.state: Literal["starting", "alive", "dead"] = "starting"
        self.running: list[ReplicaRun] = []
        self.environment: dict[str, str] = {}
        self.seat: Seat | None = None  # known under --torchrun
        self.devices = list(range(math.ceil(actor.demand.get("GPU", 0))))  # as it sees them
        self.death: asyncio.Future[pb.Fault] = asyncio.get_running_loop().create_future()
        # Calls wait here and not in Ray, which would run a cancelled one all the same.
        self._queue: dict[ReplicaRun, asyncio.Future[None]] = {}

    @property
    def registered_name(self) -> str:
        return registered_name(self.ray_name, self.actor.generation)

    @property
    def label(self) -> str:
        return f"rank {self.rank}" if self.actor.group else ""

    @property
    def title(self) -> str:
        return f"{self.label} of `{self.actor.name}`" if self.label else f"`{self.actor.name}`"

    def log(self, output: pb.Output) -> None:
        if output.kind in (pb.Output.STDOUT, pb.Output.STDERR):
            prefix = f"[{self.label}] " if self.label else ""
            lines = output.text.splitlines(keepends=True)[-LOG_LINES:]
            self.actor.lines.extend(prefix + line[:_LINE_CHARACTERS] for line in lines)

    async def admit(self, run: ReplicaRun) -> None:
        """Wait for the run's turn."""
        if self.state == "dead":
            raise to_error(await asyncio.shield(self.death))
        turn = self._queue[run] = asyncio.get_running_loop().create_future()
        self.advance()
        await turn

    def free(self, run: ReplicaRun) -> None:
        if run in self.running and self.state != "dead":
            self.running.remove(run)
            self.advance()

    def advance(self) -> None:
        for run, turn in list(self._queue.items()):
            if len(self.running) >= self.actor.concurrency or not self.accepts_runs:
                break
            if self.state == "alive" or run.job.spec.HasField("define_actor"):
                del self._queue[run]
                if not turn.cancelled():
                    self.running.append(run)
                    turn.set_result(None)

    def died(self, failure: RayFailure | None) -> None:
        if self.state != "dead":
            self._may_restart, self.state = self.state == "alive", "dead"
            spawn(self._report_death(failure))

    async def kill(self, reason: str) -> None:
        """`reason` completes "it was ..."."""
        self._may_restart = False  # its crash may be under examination
        if self.state != "dead":
            self.state = "dead"
            self.actor.observer.killing_actor(self, reason)
            self._end_runs(fault_for(ActorDied(f"{self.title} was {reason}")))
        if ray_actor := self.ray:
            await ray_actor.kill()

    async def _report_death(self, failure: RayFailure | None) -> None:
        explain = self.actor.observer.explain_actor_death
        try:
            fault = fault_of(failure) or await explain(self, failure)
        except Exception as error:
            fault = fault_for(error)
        if self._may_restart and (note := self.actor.on_crash(self)):
            first, newline, rest = fault.message.partition("\n")
            fault.message = f"{first} {note}{newline}{rest}"
        self._end_runs(fault)
        if self.ray:
            await self.ray.kill()  # it may have outlived its node

    def _end_runs(self, fault: pb.Fault) -> None:
        self.death.set_result(fault)
        runs = [*self.running, *self._queue]
        self.running, self._queue = [], {}
        for run in runs:
            run.retire()
            run.settle(pb.Ending(kind=pb.Ending.FAULT, fault=fault))
