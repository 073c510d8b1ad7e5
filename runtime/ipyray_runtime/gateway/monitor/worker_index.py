"""The notebook's names for what Ray knows only as workers, pids and files."""

from collections import OrderedDict
from typing import NamedTuple

from ipyray_runtime.explain.phrases import full_name
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.rows import Owner
from ipyray_runtime.record.events import Frame, Subject

WORKERS_REMEMBERED = 4096
CELLS_REMEMBERED = 256
_SOURCE_CHARACTERS = 100_000


class WorkerUse(NamedTuple):
    subject: Subject
    node: str
    pid: int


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


def owner_of(subject: Subject | None) -> Owner | None:
    if subject is None or not subject.notebook:
        return None
    return {
        "notebook": subject.notebook,
        "cell_id": subject.cell_id,
        "cell_number": subject.cell_number,
    }


class WorkerIndex:
    def __init__(self) -> None:
        self._workers: OrderedDict[str, WorkerUse] = OrderedDict()
        self._cells: OrderedDict[str, tuple[int, str]] = OrderedDict()

    def note_run(self, run: Run) -> None:
        started, spec = run.started, run.job.spec
        assert started
        subject = actor_subject(run.replica) if run.replica else run_subject(run)
        self.note(started.worker, WorkerUse(subject, started.node, started.pid))
        if filename := spec.work.filename:
            self._cells[filename] = spec.origin.cell_number, spec.work.source[:_SOURCE_CHARACTERS]
            self._cells.move_to_end(filename)
            if len(self._cells) > CELLS_REMEMBERED:
                self._cells.popitem(last=False)

    def note(self, worker: str, use: WorkerUse) -> None:
        self._workers[worker] = use
        self._workers.move_to_end(worker)
        if len(self._workers) > WORKERS_REMEMBERED:
            self._workers.popitem(last=False)

    def last_subject(self, worker: str) -> Subject | None:
        return self._workers[worker].subject if worker in self._workers else None

    def node_of(self, worker: str) -> str:
        return self._workers[worker].node if worker in self._workers else ""

    def worker_of(self, node: str, pid: int) -> str:
        workers = reversed(self._workers.items())
        return next((key for key, one in workers if one.pid == pid and one.node == node), "")

    def process_name(self, node: str, pid: int) -> str:
        if (subject := self.last_subject(self.worker_of(node, pid))) is None:
            return ""
        return (
            full_name(subject) if subject.kind == "actor" else f"the worker of {full_name(subject)}"
        )

    def with_source(self, stack: tuple[Frame, ...]) -> tuple[Frame, ...]:
        return tuple(map(self._with_source, stack))

    def _with_source(self, frame: Frame) -> Frame:
        if frame.file not in self._cells:
            return frame
        number, source = self._cells[frame.file]
        text = "".join(source.split("\n")[frame.line - 1 : frame.line]).strip()[:160]
        return frame._replace(file=f"cell {number}" if number else frame.file, source=text)
