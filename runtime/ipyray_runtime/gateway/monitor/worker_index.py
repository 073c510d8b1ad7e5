"""The notebook's names for what Ray knows only as workers, pids and files."""

from cachetools import FIFOCache

from ipyray_runtime.explain.phrases import full_name
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.rows import Owner
from ipyray_runtime.record.events import Frame, Subject

WORKERS_REMEMBERED = 4096
CELLS_REMEMBERED = 256
_SOURCE_CHARACTERS = 100_000


def from_origin(subject: Subject, origin: pb.Origin) -> Subject:
    return subject._replace(
        notebook=origin.notebook or "script", cell_id=origin.cell_id, cell_number=origin.cell_number
    )


def job_subject(spec: pb.JobSpec, label: str = "") -> Subject:
    if spec.HasField("define_actor"):
        subject = Subject("actor", spec.name, label)
    elif spec.HasField("on"):
        subject = Subject("call", spec.on.name, spec.work.call.attribute)
    elif spec.kind == pb.JobSpec.OPEN:
        subject = Subject("trial", spec.name, label)
    else:
        subject = Subject("job" if spec.kind == pb.JobSpec.BACKGROUND else "cell", spec.name, label)
    return from_origin(subject, spec.origin)


def run_subject(run: Run) -> Subject:
    spec, part = run.job.spec, run.part
    return job_subject(spec, part.label or (f"item {part.index}" if spec.mapped else ""))


def actor_subject(replica: Replica) -> Subject:
    actor = replica.actor
    label = f"rank {replica.rank}" if actor.group else ""
    return from_origin(Subject("actor", actor.name, label), actor.spec.origin)


def actor_key(replica: Replica) -> str:
    return replica.ray.id if replica.ray else replica.id


def owner_of(subject: Subject | None) -> Owner | None:
    if subject is None or not subject.notebook:
        return None
    return Owner(
        notebook=subject.notebook, cell_id=subject.cell_id, cell_number=subject.cell_number
    )


class WorkerIndex:
    def __init__(self) -> None:
        self.subjects = FIFOCache[str, Subject](WORKERS_REMEMBERED)  # what each worker ran last
        self.nodes = FIFOCache[str, str](WORKERS_REMEMBERED)
        self.by_process = FIFOCache[tuple[str, int], str](WORKERS_REMEMBERED)  # by node and pid
        self._cells = FIFOCache[str, tuple[int, str]](CELLS_REMEMBERED)  # by file name

    def note_run(self, run: Run) -> None:
        started, spec = run.started, run.job.spec
        assert started
        subject = actor_subject(run.replica) if run.replica else run_subject(run)
        self.note(started.worker, started.node, started.pid, subject)
        if filename := spec.work.filename:
            self._cells[filename] = spec.origin.cell_number, spec.work.source[:_SOURCE_CHARACTERS]

    def note(self, worker: str, node: str, pid: int, subject: Subject) -> None:
        self.subjects[worker], self.nodes[worker] = subject, node
        self.by_process[node, pid] = worker

    def process_name(self, node: str, pid: int) -> str:
        if (subject := self.subjects.get(self.by_process.get((node, pid), ""))) is None:
            return ""
        return ("" if subject.kind == "actor" else "the worker of ") + full_name(subject)

    def with_source(self, stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
        return tuple(map(self._with_source, stack))

    def _with_source(self, frame: Frame) -> Frame:
        if frame.file not in self._cells:
            return frame
        number, source = self._cells[frame.file]
        text = "".join(source.split("\n")[frame.line - 1 : frame.line]).strip()[:160]
        return frame._replace(file=f"cell {number}" if number else frame.file, source=text)
