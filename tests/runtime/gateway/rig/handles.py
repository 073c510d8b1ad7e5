"""The fake engine's tasks, actors and placement groups."""

import asyncio

from ipyray_runtime.engine.interface import EngineError, RayFailure, Seat
from ipyray_runtime.protocol import gateway_pb2 as pb
from tests.runtime.gateway.rig.worker import FakeWorker

# Ray says that a task has failed a little after the worker's link has closed.
FAILURE_SECONDS = 0.02


class FakeTask:
    def __init__(self, engine, arguments, on_failure):
        self.completed = self.ended = False
        self.items = []
        self.hidden = None  # the kind of a failure between two yields
        self.worker = None
        self.on_end = lambda: None
        self._engine, self._arguments, self._on_failure = engine, arguments, on_failure

    async def yielded(self, count):
        await self._engine.answer()
        return self.items[:count]

    async def hidden_failure(self):
        await self._engine.answer()
        return self.hidden and RayFailure(self.hidden, self.hidden)

    def cancel(self, *, force):
        if self.ended:
            return
        if self.worker is None:
            self.fail("cancelled")
        elif force:
            self.worker.kill("cancelled")
        else:
            self.worker.interrupt()

    def run_on(self, worker):
        if not self.ended:
            self.worker = worker
            worker.start(self)

    def take_arguments(self):
        assignment, work, beside = self._arguments
        work = work if isinstance(work, bytes) else work.data
        return pb.Assignment.FromString(assignment), pb.Work.FromString(work), beside

    def complete(self):
        self.completed = True
        self._end()

    def fail(self, kind):
        if not self.ended:
            self._engine.loop.call_later(FAILURE_SECONDS, self._on_failure, RayFailure(kind, kind))
            self._end()

    def _end(self):
        on_end, self.on_end = self.on_end, None
        self.ended, self._arguments, self._on_failure = True, None, None
        on_end()


class FakeActor:
    def __init__(self, engine, placement):
        self.id = f"actor-{len(engine.actors)}"
        self.worker = None
        self.death = None  # its kind
        self._engine, self._placement = engine, placement
        self._early = []
        self._claim = engine.scheduler.claim(
            [dict(placement.demand)], placement.node, self._start, self._die
        )

    def submit(self, arguments, on_failure):
        task = FakeTask(self._engine, arguments, on_failure)
        if self.death:
            task.fail(self.death)
        elif self.worker:
            task.run_on(self.worker)
        else:
            self._early.append(task)
        return task

    async def kill(self):
        await self._engine.answer()
        if self.worker:
            self.worker.kill()
        self._die("worker died")

    async def rendezvous(self):
        while not (self.worker or self.death):
            await asyncio.sleep(0.05)
        if self.death:
            raise EngineError(RayFailure(self.death, self.death))
        return self._engine.nodes[self.worker.node].address, 29500

    async def seat(self):
        await self.rendezvous()
        return Seat(self.worker.node, self._claim.gpus)

    def _start(self, node):
        self.worker = FakeWorker(self._engine, node, self._placement.runtime_env)
        self.worker.on_death, self.worker.gpus = self._die, self._claim.gpus
        while self._early:
            self._early.pop(0).run_on(self.worker)

    def _die(self, kind):
        self.death = self.death or kind
        self._claim.release()
        while self._early:
            self._early.pop(0).fail(kind)


class FakePlacementGroup:
    def __init__(self, engine, bundles):
        self.node = None  # of the first bundle
        self._claim = engine.scheduler.claim(list(bundles), "", self._place, lambda kind: None)

    async def ready(self):
        while self.node is None:
            await asyncio.sleep(0.05)

    def remove(self):
        self._claim.release()

    def _place(self, node):
        self.node = node
