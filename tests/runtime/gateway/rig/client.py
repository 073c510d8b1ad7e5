"""A kernel's side of GatewayService, as plain calls that run the loop until they are answered."""

import contextlib
import platform

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import PROTOCOL_VERSION
from ipyray_runtime.protocol import gateway_pb2 as pb
from tests.runtime.gateway.rig.scripts import piece_of


class Stream:
    """Reads a streaming method in the background, until it ends or is closed."""

    def __init__(self, cluster, replies):
        self.cluster = cluster
        self.replies = []
        self.error = None
        self.reading = cluster.loop.create_task(self._read(replies))
        cluster.settle()

    @property
    def closed(self):
        return self.reading.done()

    def close(self):
        self.reading.cancel()
        self.cluster.settle()

    async def _read(self, replies):
        try:
            async with contextlib.aclosing(replies):
                async for reply in replies:
                    self.replies.append(reply)
        except IpyrayError as error:
            self.error = error


class JobStream(Stream):
    def __init__(self, cluster, spec, replies):
        self.spec, self.id = spec, spec.id
        super().__init__(cluster, replies)

    @property
    def batch(self):
        """All the batches so far, as one."""
        return pb.Batch.FromString(b"".join(self.replies))

    def events(self, kind):
        return [getattr(e, kind) for e in self.batch.events if e.WhichOneof("what") == kind]

    @property
    def endings(self):
        return {e.part: e.ending for e in self.batch.events if e.HasField("ending")}

    @property
    def ending(self):
        (ending,) = self.events("ending")
        return ending

    @property
    def finished(self):
        return next(iter(self.events("finished")), None)

    @property
    def state(self):
        if (finished := self.finished) is None:
            return "unfinished"
        failed = finished.HasField("fault") or finished.HasField("failed_part")
        return "failed" if failed else "cancelled" if finished.cancelled else "done"

    @property
    def output(self):
        return "".join(output.text for output in self.events("output"))

    @property
    def runs(self):
        """What workers have begun of it."""
        return self.cluster.engine.runs_of(self.id)

    @property
    def worker(self):
        return self.runs[-1].worker

    def wait(self, seconds=120):
        self.cluster.run(self.reading, seconds)
        if self.error:
            raise self.error
        return self

    def running(self):
        """Wait until a worker has begun it."""
        self.cluster.until(lambda: self.runs)
        return self

    def watch(self, position=0):
        cursor = pb.Cursor(job=self.id, position=position)
        return JobStream(self.cluster, self.spec, self.cluster.service.watch(cursor))

    def steer(self, **steering):
        self.cluster.run(self.cluster.service.steer(pb.Steering(job=self.id, **steering)))
        self.cluster.settle()
        return self

    def cancel(self):
        return self.steer(cancel=True)


class FakeKernel(Stream):
    """It has joined until it is closed."""

    def __init__(self, cluster, kernel, **hello):
        self.id = kernel
        usual = {"protocol": PROTOCOL_VERSION, "python": platform.python_version(), "local": True}
        super().__init__(cluster, cluster.service.join(pb.Hello(kernel=kernel, **usual | hello)))
        cluster.until(lambda: self.replies or self.closed)
        self.notebook = self.replies[0].notebook if self.replies else ""

    def spec(self, script="", *, parts=1, cpus=1, inputs=(), kept=(), **fields):
        """`inputs` are the labels of large inputs, which are uploaded; `kept` are keys."""
        number = next(self.cluster.numbers)
        job = fields.pop("id", f"job-{number}")
        origin = pb.Origin(kernel=self.id, notebook=self.notebook, cell_number=number)
        payload = pb.Payload(pieces=[piece_of(label)[0] for label in inputs])
        if inputs:
            self.upload(job, *inputs)
        return pb.JobSpec(
            id=job,
            origin=origin,
            work=pb.Work(source=script, filename=job, inputs=payload, kept_inputs=kept),
            parts=[pb.Part(index=index, seed=100) for index in range(parts)],
            **{"resources": pb.Resources(cpus=cpus)} | fields,
        )

    def send(self, spec):
        return JobStream(self.cluster, spec, self.cluster.service.submit(spec))

    def submit(self, script="", **fields):
        return self.send(self.spec(script, **fields))

    def background(self, script="", **fields):
        return self.submit(script, kind=pb.JobSpec.BACKGROUND, **fields)

    def map(self, script, items, **fields):
        return self.submit(script, parts=items, mapped=True, **fields)

    def open(self, script, **fields):
        return self.submit(script, kind=pb.JobSpec.OPEN, parts=0, **fields)

    def define(self, name, script="", *, cpus=0, inputs=(), node="", **actor):
        made = pb.ActorSpec(**actor)
        return self.submit(
            script, name=name, cpus=cpus, inputs=inputs, node=node, define_actor=made
        )

    def call(self, name, script="", *, ranks=(), **fields):
        target = pb.ActorTarget(notebook=self.notebook, name=name, ranks=ranks)
        return self.submit(script, on=target, **fields)

    def reserve(self, job, *pieces):
        """Returns the pieces that the gateway wants sent."""
        origin = pb.Origin(kernel=self.id, notebook=self.notebook)
        reservation = pb.Reservation(job=job, kernel=self.id, pieces=pieces, origin=origin)
        return self.cluster.run(self.cluster.service.reserve(reservation)).pieces

    def upload(self, job, *labels):
        """Returns the labels that had to be sent."""
        made = [piece_of(label) for label in labels]
        data = {piece.digest: content for piece, content in made}
        wanted = self.reserve(job, *(piece for piece, _ in made))
        for piece in wanted:
            chunk = pb.Chunk(digest=piece.digest, data=data[piece.digest])
            self.cluster.run(self.cluster.service.put_chunk(chunk))
        return [piece.label for piece in wanted]

    def download(self, label):
        chunk = pb.Chunk(digest=piece_of(label)[0].digest)
        return self.cluster.run(self.cluster.service.get_chunk(chunk)).data

    def find(self, name=""):
        lookup = pb.Lookup(notebook=self.notebook, name=name)
        return list(self.cluster.run(self.cluster.service.find(lookup)).holdings)

    def release(self, *keys):
        self.cluster.run(self.cluster.service.release(pb.Lookup(keys=keys)))
