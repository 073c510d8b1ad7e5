"""One process of an actor, from its creation to its death. A restart makes a new replica."""

import asyncio
import collections
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from ipyray_runtime.engine.failures import RayFailure
from ipyray_runtime.engine.launch import Arguments, RayActor, Task
from ipyray_runtime.errors import ActorDied
from ipyray_runtime.gateway.faults import fault_for, fault_of
from ipyray_runtime.gateway.links import WorkerLink
from ipyray_runtime.gateway.run import RAY_VERDICT_SECONDS, Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_error
from ipyray_runtime.protocol.naming import replica_name

if TYPE_CHECKING:
    from ipyray_runtime.gateway.actors import GatewayActor


class Replica:
    def __init__(self, actor: "GatewayActor", rank: int, restarts: int = 0) -> None:
        self.id = uuid.uuid4().hex
        self.actor = actor
        self.rank = rank
        self.restarts = restarts
        self.ray_name = replica_name(actor.notebook, actor.name, rank)
        self.ray: RayActor | None = None
        self.accepts_runs = False
        self.link: WorkerLink | None = None
        self.started: pb.Started | None = None
        self.state: Literal["starting", "alive", "dead"] = "starting"
        self.running: list[Run] = []
        self.environment: dict[str, str] = {}
        self.death: asyncio.Future[pb.Fault] = asyncio.get_running_loop().create_future()
        # Calls wait here and not in Ray, which would run a cancelled one all the same.
        self._queue: collections.deque[tuple[Run, asyncio.Future[None]]] = collections.deque()

    @property
    def title(self) -> str:
        return (
            f"rank {self.rank} of `{self.actor.name}`"
            if self.actor.group
            else f"`{self.actor.name}`"
        )

    def log(self, output: pb.Output) -> None:
        if output.kind in (pb.Output.STDOUT, pb.Output.STDERR):
            self.actor.log(self.rank, output.text)

    def fill_in(self, assignment: pb.Assignment) -> None:
        assignment.replica, assignment.ray_name = self.id, self.ray_name
        assignment.cpus = self.actor.demand.get("CPU", 0)
        assignment.concurrency = self.actor.concurrency
        assignment.environment.update(self.environment)

    async def admit(self, run: Run) -> None:
        """Wait for the run's turn."""
        if self.state == "dead":
            raise to_error(await asyncio.shield(self.death))
        turn = asyncio.get_running_loop().create_future()
        self._queue.append((run, turn))
        self.advance()
        await turn

    def submit(self, arguments: Arguments, on_failure: Callable[[RayFailure], None]) -> Task:
        assert self.ray
        return self.ray.submit(arguments, on_failure)

    def free(self, run: Run) -> None:
        if run in self.running and self.state != "dead":
            self.running.remove(run)
            self.advance()

    def advance(self) -> None:
        for waiter in list(self._queue):
            run, turn = waiter
            if len(self.running) >= self.actor.concurrency or not self.accepts_runs:
                break
            if turn.done() or self.state == "alive" or run.job.spec.HasField("define_actor"):
                self._queue.remove(waiter)
                if not turn.done():
                    self.running.append(run)
                    turn.set_result(None)

    def lose_link(self) -> None:
        asyncio.get_running_loop().call_later(
            RAY_VERDICT_SECONDS if self.running else 0.2, self.died, None
        )

    def died(self, failure: RayFailure | None) -> None:
        if self.state != "dead":
            was_alive, self.state = self.state == "alive", "dead"
            self.actor.gateway.spawn(self._mourn(failure, was_alive))

    async def kill(self, reason: str) -> None:
        """`reason` completes "it was ..."."""
        if self.state != "dead":
            self.state = "dead"
            self.actor.gateway.observer.killing_actor(self, reason)
            self._end_runs(fault_for(ActorDied(f"{self.title} was {reason}")))
        if ray_actor := self.ray:
            await ray_actor.kill()

    async def _mourn(self, failure: RayFailure | None, was_alive: bool) -> None:
        gateway = self.actor.gateway
        try:
            fault = fault_of(failure) or await gateway.observer.explain_actor_death(self, failure)
        except Exception as error:
            fault = fault_for(error)
        if was_alive and (note := gateway.actors.restart_after_crash(self)):
            first, newline, rest = fault.message.partition("\n")
            fault.message = f"{first} {note}{newline}{rest}"
        self._end_runs(fault)
        if self.ray:
            await self.ray.kill()  # it may have outlived its node

    def _end_runs(self, fault: pb.Fault) -> None:
        self.death.set_result(fault)
        runs = self.running + [run for run, _ in self._queue]
        self.running = []
        self._queue.clear()
        for run in runs:
            run.retire()
            run.settle(pb.Ending(kind=pb.Ending.FAULT, fault=fault))
