"""Stands where a gateway does: it gives runs to an engine, and listens to their workers."""

import asyncio
import collections
import contextlib
import itertools

from ipyray_runtime.engine.interface import Placement
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.framing import read

SECONDS = 90
# The cluster has one token, and other tests may be using its CPUs.
TOKEN = {"token": 1.0}
FREE, WITH_TOKEN = Placement((), "{}"), Placement(tuple(TOKEN.items()), "{}")


async def until(condition):
    async with asyncio.timeout(SECONDS):
        while not condition():
            await asyncio.sleep(0.02)


class SubmittedRun:
    def __init__(self, run):
        self.id = run
        self.task = self.link = None
        self.events = collections.defaultdict(list)  # by kind, Ray's `failure` among them

    def fail(self, failure):
        self.events["failure"].append(failure)

    def interrupt(self):
        self.link.send(pb.ToWorker(run=self.id, interrupt=True))

    async def first(self, kind):
        await until(lambda: self.events[kind] or self.events["failure"])
        assert self.events[kind], dict(self.events)
        return self.events[kind][0]


class EngineBench:
    """`work_for` makes the engine's Work of a script in the fake workers' steps."""

    def __init__(self, engine, work_for):
        self.engine = engine
        self._work_for = work_for
        self._runs, self._actors = {}, []
        self._links = collections.defaultdict(WorkerLink)
        self._numbers = itertools.count()

    async def listen(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def check(self, clause):
        try:
            await clause(self)
        finally:
            while self._actors:
                await self._actors.pop().kill()
            for run in self._runs.values():
                if not (run.task.completed or run.events["failure"]):
                    run.task.cancel(force=False)
            self._runs.clear()

    async def submit(self, script, placement=FREE, group=None, *, stored_work=False):
        run, assignment, work = self._prepare(script)
        work = await self.engine.put_argument(work) if stored_work else work
        run.task = await self.engine.submit(placement, group, (assignment, work, {}), run.fail)
        return run

    async def create_actor(self, name, placement=FREE):
        self._actors.append(await self.engine.create_actor(name, placement, 1))
        return self._actors[-1]

    def call(self, actor, script):
        run, assignment, work = self._prepare(script)
        run.task = actor.submit((assignment, work, {}), run.fail)
        return run

    async def wait_for_free_tokens(self, count):
        async with asyncio.timeout(SECONDS):
            while (await self.engine.survey())[1].get("token", 0) != count:
                await asyncio.sleep(0.05)

    def _prepare(self, script):
        run = SubmittedRun(f"run-{next(self._numbers)}")
        self._runs[run.id] = run
        assignment = pb.Assignment(run=run.id, cpus=1, link=self._address, link_secret="secret")
        return run, assignment.SerializeToString(), self._work_for(script).SerializeToString()

    async def _serve(self, reader, writer):
        message = pb.FromWorker.FromString(await read(reader))
        assert message.secret == "secret"
        link = self._links[message.link]
        link.connect(writer)
        with contextlib.suppress(EOFError, ConnectionError):
            while True:
                if link.state.accept(message) and (run := self._runs.get(message.run)):
                    run.link = link
                    if kind := message.event.WhichOneof("what"):
                        run.events[kind].append(getattr(message.event, kind))
                    elif message.unwinding:
                        run.events["unwinding"].append(None)
                link.flush()
                message = pb.FromWorker.FromString(await read(reader))
        if link.writer is writer:
            link.disconnect()
