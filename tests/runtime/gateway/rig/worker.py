"""A fake worker process. On its link it behaves as ipyray_runtime.worker.link does."""

from ipyray_runtime.protocol import BATCH_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began
from tests.runtime.gateway.rig.link import FakeLink
from tests.runtime.gateway.rig.scripts import Script


class FakeWorker:
    def __init__(self, engine, node, runtime_env):
        self.id, self.pid = f"worker-{len(engine.workers)}", len(engine.workers) + 1
        self.engine, self.node, self.runtime_env = engine, node, runtime_env
        self.alive = True
        self.gpus = []
        self.tasks = {}  # each FakeTask that it is running, with the asyncio task that does so
        self.on_death = lambda kind: None
        self.link = None
        self._scripts = {}
        self._cancelled, self._handed_back = set(), set()
        engine.workers.append(self)

    @property
    def connection(self):
        return self.link.writer.transport

    def start(self, task):
        self.tasks[task] = self.engine.loop.create_task(self._run(task))

    def send(self, message):
        self.link.send(message)

    def print_between_runs(self, text):
        self.send(pb.FromWorker(event=pb.Event(output=pb.Output(text=text))))

    def interrupt(self):
        for script in self._scripts.values():
            script.interrupted.set()

    def kill(self, kind="worker died", *, unnoticed=False):
        """Ray says nothing of an `unnoticed` death, as when a forked child holds its sockets."""
        if self.alive:
            self.alive = False
            if self.link:
                self.link.close()
            for task, running in list(self.tasks.items()):
                running.cancel()
                if not unnoticed:
                    task.fail(kind)
            if not unnoticed:
                self.on_death(kind)

    async def _run(self, task):
        assignment, work, beside = task.take_arguments()
        run = assignment.run
        try:
            self._link(assignment)
            if assignment.gpu_slots and assignment.gpu_slots != (given := [*map(int, self.gpus)]):
                declined = pb.Declined(attempt=assignment.attempt, gpu_slots=given)
                self.send(pb.FromWorker(run=run, declined=declined))
            elif run not in self._cancelled:
                await self._perform(task, assignment, work, beside)
            task.complete()
        finally:
            del self.tasks[task]
            if script := self._scripts.pop(run, None):
                script.forget_task()

    async def _perform(self, task, assignment, work, beside):
        run, loop, parts = (
            assignment.run,
            self.engine.loop,
            [assignment.part, *assignment.following],
        )
        deadline = loop.time() + BATCH_SECONDS
        for part in parts:

            def goes_on(is_last=part is parts[-1]):
                return not (is_last or run in self._handed_back or loop.time() >= deadline)

            own = pb.Assignment()
            own.CopyFrom(assignment)
            own.part.CopyFrom(part)
            script = self._scripts[run] = Script(self, task, own, work, beside)
            if not await script.perform(first=part is parts[0], goes_on=goes_on):
                return
            script.forget_task()

    def _link(self, assignment):
        if self.link is None or self.link.loop is not self.engine.loop:
            self.link = FakeLink(self.engine.loop, self.id, assignment, self._take)

    def _take(self, message):
        script = self._scripts.get(message.run)
        if message.give_way:
            self.engine.loop.call_soon(self.kill)
        elif script and message.interrupt:
            script.interrupted.set()
        elif script and message.hand_back:
            self._handed_back.add(message.run)
            self.send(pb.FromWorker(run=message.run, hands_back=True))
        elif script:
            script.inbox.put_nowait(message.message)
        elif message.interrupt:
            self._cancelled.add(message.run)
            self.send(pb.FromWorker(run=message.run, event=pb.Event(ending=never_began())))
