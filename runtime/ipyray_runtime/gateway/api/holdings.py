"""What a notebook can get back by name: jobs, actors, kept values and sweeps."""

from collections.abc import Callable
from dataclasses import dataclass

from ipyray_runtime.gateway.blobs import Blobs
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.values import Value, Values
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.protocol import gateway_pb2 as pb


@dataclass
class Holdings:
    kernels: Kernels
    blobs: Blobs
    values: Values
    jobs: Jobs
    actors: Actors
    sweeps: Callable[[str], list[pb.Holding]]

    def find(self, lookup: pb.Lookup) -> list[pb.Holding]:
        """Oldest first. Asking for a name or a key makes the notebook's kernel the holder."""
        if lookup.keys:
            return [_value(value) for key in lookup.keys if (value := self.values.by_key.get(key))]
        notebook, name = lookup.notebook, lookup.name
        jobs = [j for j in self.jobs.held_by(notebook) if j.spec.name and name in ("", j.spec.name)]
        values = [v for v in self.values.of_notebook(notebook) if name in ("", v.kept.name)]
        newest: list[GatewayJob | Value] = [*jobs[-1:], *values[-1:]]
        for kernel in self.kernels.notebooks():
            if name and kernel.notebook == notebook:
                for held in newest:
                    held.kernel = kernel.hello.kernel
                for job in jobs[-1:]:
                    job.blobs.pass_to(job.kernel)
        actors = [actor.holding() for actor in self.actors.of_notebook(notebook)]
        found = [*map(_job, jobs), *map(_value, values), *self.sweeps(notebook), *actors]
        # A name that was reused means the living thing, not a dead actor.
        found.sort(key=lambda holding: holding.state != "dead")
        return [holding for holding in found if name in ("", holding.name)]

    async def release(self, object: str) -> None:
        """A kept value, a Ray reference, a job's results or a cached input, by its key."""
        self.values.release(object)
        self.jobs.release(object)
        self.blobs.uncache(lambda blob: blob.cached_id == object)


def _job(job: GatewayJob) -> pb.Holding:
    spec = job.spec
    summary = pb.JobSpec(
        id=spec.id,
        name=spec.name,
        origin=spec.origin,
        mapped=spec.mapped,
        each_node=spec.each_node,
        on=spec.on if spec.HasField("on") else None,
        work=pb.Work(
            source=spec.work.source,
            filename=spec.work.filename,
            returns=spec.work.returns,
            item_name=spec.work.item_name,
        ),
    )
    return pb.Holding(
        kind=pb.Holding.JOB,
        key=job.id,
        name=spec.name,
        state=job.state,
        job=summary,
        replicas=job.parts,
    )


def _value(value: Value) -> pb.Holding:
    kept = value.kept
    return pb.Holding(kind=pb.Holding.VALUE, key=kept.key, name=kept.name, value=kept)
