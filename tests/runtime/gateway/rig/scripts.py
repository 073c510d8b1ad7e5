"""What a fake worker runs in place of Python: steps, such as `print hello; sleep 5; return 9`.

A step is a method of Script. One that begins with `@2` is only for the part of that index.
"""

import asyncio
import hashlib

from ipyray_runtime.protocol import CHUNK_BYTES, INLINE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb


def piece_of(label, size=INLINE_BYTES):
    """A large piece and its bytes, which depend only on the arguments. `x#2` is a new `x`."""
    data = label.encode().ljust(size, b".")
    digest = hashlib.sha256(data).digest()
    return pb.Piece(digest=digest, size=size, label=label.partition("#")[0]), data


def steps_of(source, index):
    for step in source.split(";"):
        words = step.split()
        if words and words[0].startswith("@"):
            words = words[1:] if words[0] == f"@{index}" else []
        if words:
            yield words


class Script:
    """One run on a worker."""

    def __init__(self, worker, task, assignment, work, beside):
        self.job, self.index = work.filename, assignment.part.index
        self.worker, self.assignment, self.beside = worker, assignment, set(beside)
        self.interrupted = asyncio.Event()
        self.inbox = asyncio.Queue()
        self.ended = False
        self._task, self._source = task, work.source
        self._ending = pb.Ending()
        self._unwind_seconds = 0.0
        self._loading = True

    async def perform(self, *, first, goes_on):
        """Returns whether its batch goes on."""
        worker = self.worker
        run, steps = self.assignment.run, list(steps_of(self._source, self.index))
        started = pb.Started(node=worker.node, worker=worker.id, pid=worker.pid, gpus=worker.gpus)
        started.gpu_slots.extend(map(int, worker.gpus))
        if first and not await worker.link.report(run, started=started):
            steps = []
            await self._raise("it did not run")
        elif self.interrupted.is_set():
            steps, self._ending.kind = [], pb.Ending.CANCELLED
        else:
            worker.engine.runs.append(self)
        for name, *arguments in steps:
            if name != "load" and self._loading:
                self._loading = False
                worker.send(pb.FromWorker(run=run, executing=True))
            await getattr(self, f"_{name}")(*arguments)
            if self.interrupted.is_set():
                self._ending.kind = pb.Ending.CANCELLED
                worker.send(pb.FromWorker(run=self.assignment.run, unwinding=True))
                await asyncio.sleep(self._unwind_seconds)
            if self._ending.kind != pb.Ending.DONE:
                break
        if self._task.hidden:
            return False
        if self._ending.kind == pb.Ending.DONE and not self._task.items and goes_on():
            event = pb.Event(ending=self._ending)
            worker.send(pb.FromWorker(run=run, event=event, goes_on=True))
            return True
        await worker.link.report(run, ending=self._ending)
        return False

    def forget_task(self):
        """The record of a run must not keep its results in the store."""
        self.ended, self._task = True, None

    async def _print(self, *words):
        self._send(output=pb.Output(text=" ".join(words) + "\n"))

    async def _sleep(self, seconds):
        waiting = asyncio.ensure_future(self.interrupted.wait())
        try:
            await asyncio.wait([waiting], timeout=float(seconds))
        finally:
            waiting.cancel()

    async def _block(self, seconds):
        """As native code does, it takes no notice of an interrupt."""
        await asyncio.sleep(float(seconds))

    _load = _block  # of the inputs, before the user's code

    async def _unwind(self, seconds):
        """From here on, sending the results after an interrupt takes this long."""
        self._unwind_seconds = float(seconds)

    async def _raise(self, *words):
        self._ending.kind = pb.Ending.RAISED
        self._ending.raised.type_name, self._ending.raised.message = "ValueError", " ".join(words)

    async def _crash(self, attempts="inf"):
        """End the process, in so many of the part's first attempts."""
        if len(self.worker.engine.runs_of(self.job, self.index)) <= float(attempts):
            self.worker.kill()
            await asyncio.Future()

    async def _echo(self):
        """Send back the next message from the job's client."""
        self._send(message=await self.inbox.get())

    async def _return(self, label):
        self._ending.result.pieces.append(self._yield(label))

    async def _keep(self, name):
        """Steps that yield must come in the order: `reference`, `return`, `keep`."""
        payload = pb.Payload(pieces=[self._yield(name)])
        self._ending.kept.add(key=f"{self.job}/{name}", name=name, payload=payload)

    async def _reference(self, key):
        self._ending.ray_references.add(key=key, description=f"Ray ObjectRef {key}")
        self._store(b"all the references")
        self._store(key.encode())

    async def _overflow(self):
        """The store has no room for the results, and the task ends without a word."""
        self._task.hidden = "store full"

    def _yield(self, label):
        piece, data = piece_of(label)
        for start in range(0, len(data), CHUNK_BYTES):
            self._store(data[start : start + CHUNK_BYTES])
        return piece

    def _store(self, data):
        self._task.items.append(self.worker.engine.store_object(data, self.worker.node))

    def _send(self, **what):
        self.worker.send(pb.FromWorker(run=self.assignment.run, event=pb.Event(**what)))
