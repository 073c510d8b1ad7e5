"""The jobs that a gateway knows, from submission until nobody can want them."""

import collections
import time
from typing import TYPE_CHECKING

from ipyray_runtime.engine.driver import RayNode
from ipyray_runtime.engine.failures import RayFailure
from ipyray_runtime.errors import ClusterLost, ObjectLost
from ipyray_runtime.gateway.definition import Definition
from ipyray_runtime.gateway.job import GatewayJob, part_like
from ipyray_runtime.gateway.kernels import Kernel
from ipyray_runtime.gateway.waiting import check_schedulable
from ipyray_runtime.protocol import gateway_pb2 as pb

if TYPE_CHECKING:
    from ipyray_runtime.gateway.core import Gateway

# A waiting cell that nobody has watched for this long is cancelled. With the time that gRPC
# takes to notice a vanished client, that stays under the promised 30 s.
ABANDONED_SECONDS = 12.0
# A client whose connection broke at the last moment can still read the ending.
LINGER_SECONDS = 20.0
UNFETCHED_SECONDS = 1800.0


class Jobs:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.active: dict[str, GatewayJob] = {}
        self.held: dict[str, GatewayJob] = {}  # background jobs, ended or not, until released
        self._ended: dict[str, GatewayJob] = {}
        self._cancelled_early: collections.deque[str] = collections.deque(maxlen=1000)
        gateway.nodes.on_death.append(self._fail_runs_on)
        gateway.kernels.on_gone.append(self._cancel_cells_of)

    def find(self, job_id: str) -> GatewayJob | None:
        return self.active.get(job_id) or self.held.get(job_id) or self._ended.get(job_id)

    def get(self, job_id: str) -> GatewayJob:
        if job := self.find(job_id):
            return job
        if self._gateway.replaced_another:
            raise ClusterLost("its gateway was replaced, and the running work was lost")
        raise ObjectLost("the job and its result have been released")

    def submit(self, spec: pb.JobSpec) -> GatewayJob:
        if job := self.find(spec.id):
            return job
        if spec.gateway not in ("", self._gateway.id):
            raise ClusterLost("its gateway was replaced, and the running work was lost")
        job = (Definition if spec.HasField("define_actor") else GatewayJob)(self._gateway, spec)
        self.active[job.id] = job
        if spec.kind == pb.JobSpec.BACKGROUND:
            self._hold(job)
        try:
            job.blobs.load()
            if job.id in self._cancelled_early:
                job.cancel()
            elif isinstance(job, Definition):
                self._gateway.actors.define(job)
            else:
                self._plan(job)
                job.launch()
        except Exception as error:
            job.abort(error)
        return job

    def steer(self, steering: pb.Steering) -> None:
        if steering.cancel and not self.find(steering.job):
            self._cancelled_early.append(steering.job)  # the interrupt overtook the submission
            return
        job = self.get(steering.job)
        if steering.add and job.is_open and not job.stopping:
            job.blobs.claim_more()
            for part in steering.add:
                if part.index not in job.runs:
                    job.add(part, job.pinned_node())
            job.launch()
        for message in steering.tell:
            if (run := job.runs.get(message.part)) and run.link:
                run.link.send(pb.ToWorker(run=run.id, message=message))
        for index in steering.cancel_parts:
            job.cancel_part(index)
        if steering.forget_before and job.is_open:
            job.log.forget_before(steering.forget_before)
            job.blobs.forget_results(steering.forget_before)
        if steering.cancel:
            job.cancel()

    def note_end(self, job: GatewayJob) -> None:
        self.active.pop(job.id, None)
        if job.id not in self.held:
            self._ended[job.id] = job
            if job.spec.kind == pb.JobSpec.BACKGROUND:
                job.blobs.results.clear()  # it was released while it ran

    def release(self, job_id: str) -> None:
        """Free a job's results. One that is running goes on."""
        self._gateway.blobs.claim(job_id)
        job = self.held.pop(job_id, None) or self._ended.get(job_id)
        if job and job.ended:
            job.blobs.results.clear()

    def tidy(self) -> None:
        for run in self._gateway.links.runs.values():
            if run.task and run.task.completed and time.time() - run.heard_at > 1:
                run.heard_at = time.time()
                self._gateway.spawn(run.check_silence())
        for job in list(self.active.values()):
            unwatched = 0 if job.watchers else time.monotonic() - job.unwatched_since
            waited = job.spec.kind != pb.JobSpec.BACKGROUND
            if waited and unwatched > ABANDONED_SECONDS and not job.stopping:
                job.cancel()
        for job in list(self._ended.values()):
            fetching = job.blobs.results and job.kernel in self._gateway.kernels.by_id
            if time.time() - (job.ended or 0) > (UNFETCHED_SECONDS if fetching else LINGER_SECONDS):
                del self._ended[job.id]
                job.blobs.results.clear()

    def _hold(self, job: GatewayJob) -> None:
        for other in list(self.held.values()):
            same = (other.spec.origin.notebook, other.spec.name)
            # With its kernel gone and its name taken, nothing could reach it again.
            orphan = other.kernel not in self._gateway.kernels.by_id
            if orphan and same == (job.spec.origin.notebook, job.spec.name):
                self.release(other.id)
        self.held[job.id] = job

    def _plan(self, job: GatewayJob) -> None:
        spec, nodes = job.spec, self._gateway.nodes
        if spec.HasField("on"):
            self._gateway.actors.address(job)
        elif spec.each_node:
            for index, node in enumerate(nodes.alive):
                check_schedulable(self._gateway, [job.demand], node.id)
                job.add(part_like(spec.parts[0], index, node.name), node.id)
                job.labels.append(node.name)
        else:
            pinned = job.pinned_node()
            check_schedulable(self._gateway, [job.demand], pinned)
            for part in spec.parts:
                job.add(part, pinned)

    def _fail_runs_on(self, node: RayNode) -> None:
        # Ray may never end a task whose node froze.
        failure = RayFailure("node died", node.death_message)
        for run in list(self._gateway.links.runs.values()):
            if run.started and run.started.node == node.id:
                run.fail(failure)

    def _cancel_cells_of(self, kernel: Kernel) -> None:
        for job in list(self.active.values()):
            waited = job.spec.kind == pb.JobSpec.WAITED and not job.stopping
            if waited and job.kernel == kernel.hello.kernel:
                job.cancel()
