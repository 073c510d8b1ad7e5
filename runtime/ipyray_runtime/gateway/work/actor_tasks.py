"""Puts a replica's runs on Ray. A call that closely follows another needs no task of its own.

The last call's task stays for a moment, and takes the next over the link. Being a task, it keeps
the actor's thread from other callers, and can yield a large result.
"""

from dataclasses import dataclass

from ipyray_runtime.engine.interface import ActorHandle, Arguments, RayFailure, Task
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.work.replica_run import ReplicaRun
from ipyray_runtime.gateway.work.worker_link import WorkerLink
from ipyray_runtime.protocol import STAY_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb


@dataclass
class _Serving:
    """The run that a task has, or had last."""

    run: ReplicaRun

    def fail(self, failure: RayFailure) -> None:
        self.run.fail(failure)


class ActorTasks:
    def __init__(self) -> None:
        self._serving: _Serving | None = None
        self._staying: tuple[Task, WorkerLink, float] | None = None
        self._offered: Arguments | None = None

    def submit(self, actor: ActorHandle, run: ReplicaRun, arguments: Arguments) -> Task:
        staying, self._staying = self._staying, None
        if staying and self._serving and now() < staying[2]:
            (task, link, _), (assignment, work, beside) = staying, arguments
            if isinstance(work, bytes) and not beside:
                self._serving.run, self._offered = run, arguments
                offer = pb.NextRun(assignment=assignment, work=work)
                link.send(pb.ToWorker(run=run.id, next=offer))
                return task
            link.send(pb.ToWorker(run=run.id, next=pb.NextRun()))
        self._serving = _Serving(run)
        return actor.submit(arguments, self._serving.fail)

    def submit_declined(self, actor: ActorHandle, run: ReplicaRun) -> Task:
        """The task had just left."""
        arguments, self._offered = self._offered, None
        assert arguments
        return self.submit(actor, run, arguments)

    def note_end(self, task: Task | None, link: WorkerLink, *, stays: bool) -> None:
        self._offered = None
        if stays and task:
            self._staying = task, link, now() + STAY_SECONDS
        else:
            self._serving = None
