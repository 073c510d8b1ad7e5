"""Turns what a client submits into a job's parts, and passes on what it later tells the job."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import FIFOCache

from ipyray_runtime.errors import ClusterLost, IpyrayError, ObjectLost
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.definition import ActorDefinitions
from ipyray_runtime.gateway.work.input_jobs import follow_inputs
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.jobs import GATEWAY_REPLACED, Jobs
from ipyray_runtime.gateway.work.recent_states import RecentStates
from ipyray_runtime.protocol import gateway_pb2 as pb

_REMEMBERED_JOBS = 20_000


@dataclass
class Submissions:
    gateway_id: str
    nodes: Nodes
    jobs: Jobs
    actors: Actors
    definitions: ActorDefinitions
    new_job: Callable[[pb.JobSpec], GatewayJob]
    _cancelled_early: deque[str] = field(default_factory=lambda: deque(maxlen=1000))
    # An id outlasts its job, since a submission may be sent again much later.
    _submitted: FIFOCache[str, None] = field(default_factory=lambda: FIFOCache(_REMEMBERED_JOBS))
    _states: RecentStates = field(default_factory=RecentStates)

    def submit(self, spec: pb.JobSpec) -> GatewayJob:
        if job := self.jobs.find(spec.id):
            return job
        if spec.gateway not in ("", self.gateway_id):
            raise ClusterLost(GATEWAY_REPLACED)
        if spec.id in self._submitted:
            raise ObjectLost(
                "the work has ended, and its result was released while the notebook was out of "
                "reach. It was not run again."
            )
        self._states.complete(spec)
        self._submitted[spec.id] = None
        job = self.new_job(spec)
        if spec.kind == pb.JobSpec.BACKGROUND:
            self.jobs.hold(job)
        try:
            job.blobs.load()
            follow_inputs(job, self.jobs)
            if job.id in self._cancelled_early:
                job.cancel()
            elif spec.HasField("define_actor"):
                self.definitions.define(job)
            elif spec.HasField("on"):
                self._run_in_actor(job)
            else:
                self._run_as_tasks(job)
        except Exception as error:
            job.abort(error)
        return job

    def steer(self, steering: pb.Steering) -> None:
        if steering.cancel and not self.jobs.find(steering.job):
            self._cancelled_early.append(steering.job)  # the interrupt overtook the submission
            return
        job = self.jobs.get(steering.job)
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

    def _run_in_actor(self, job: GatewayJob) -> None:
        target = job.spec.on
        actor = self.actors.get(target.notebook, target.name)
        while actor.news:
            job.notify(actor.news.pop(0))
        last = len(actor.replicas) - 1
        if beyond := [rank for rank in target.ranks if rank > last]:
            raise IpyrayError(f"`{actor.name}` has no rank {beyond[0]}; its last is {last}")
        job.run_on([actor.replicas[rank] for rank in target.ranks] or actor.replicas)

    def _run_as_tasks(self, job: GatewayJob) -> None:
        if job.spec.each_node:
            for index, node in enumerate(self.nodes.alive):
                self.nodes.check_schedulable([job.demand], node.id)
                job.add_copy(index, node.name, node.id)
        else:
            pinned = job.pinned_node()
            self.nodes.check_schedulable([job.demand], pinned)
            for part in job.spec.parts:
                job.add(part, pinned)
        job.launch()
