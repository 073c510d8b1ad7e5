"""The jobs that a gateway knows, from submission until nobody can want them."""

from humanfriendly import format_timespan

from ipyray_runtime.engine.interface import RayFailure, RayNode
from ipyray_runtime.errors import ClusterLost, ObjectLost
from ipyray_runtime.gateway.blobs import Blobs
from ipyray_runtime.gateway.event_loop import now
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.protocol import gateway_pb2 as pb

# A waiting cell that nobody has watched for this long is cancelled. With the time that gRPC
# takes to notice a vanished client, that stays under the promised 30 s.
ABANDONED_SECONDS = 12.0
# A client whose connection broke at the last moment can still read the ending.
LINGER_SECONDS = 20.0
UNFETCHED_SECONDS = 1800.0
GATEWAY_REPLACED = "its gateway was replaced, and the running work was lost"


class Jobs:
    def __init__(
        self,
        runs: dict[str, Run],
        nodes: Nodes,
        kernels: Kernels,
        blobs: Blobs,
        *,
        replaced_another: bool,
    ) -> None:
        self._runs, self._kernels, self._blobs = runs, kernels, blobs
        self.replaced_another = replaced_another  # an earlier gateway of this cluster
        self.active: dict[str, GatewayJob] = {}
        self.held: dict[str, GatewayJob] = {}  # background jobs, ended or not, until released
        self._ended: dict[str, GatewayJob] = {}
        self.last_end = 0.0
        nodes.on_death.append(self._fail_runs_on)
        kernels.on_gone.append(self._cancel_cells_of)

    def find(self, job_id: str) -> GatewayJob | None:
        return self.active.get(job_id) or self.held.get(job_id) or self._ended.get(job_id)

    def get(self, job_id: str) -> GatewayJob:
        if job := self.find(job_id):
            return job
        if self.replaced_another:
            raise ClusterLost(GATEWAY_REPLACED)
        raise ObjectLost("the job and its result have been released")

    def note_end(self, job: GatewayJob) -> None:
        self.active.pop(job.id, None)
        self.last_end = now()
        if job.id not in self.held:
            self._ended[job.id] = job
            if job.spec.kind == pb.JobSpec.BACKGROUND:
                job.blobs.results.clear()  # it was released while it ran

    def release(self, job_id: str) -> None:
        """Free a job's results. One that is running goes on."""
        self._blobs.give_up(job_id)
        job = self.held.pop(job_id, None) or self._ended.get(job_id)
        if job and job.ended:
            job.blobs.results.clear()

    def tidy(self) -> None:
        for run in self._runs.values():
            run.check_silence()
        paused, absent = self._kernels.paused(), self._kernels.absent()
        for job in list(self.active.values()):
            unwatched = 0 if job.watchers else now() - job.unwatched_since
            waited = job.spec.kind != pb.JobSpec.BACKGROUND
            if job.kernel in paused:
                job.unwatched_since = now()
            elif waited and job.spec.grace and job.kernel in absent:
                # Once its kernel is back, a cell that no longer waits is abandoned like any other.
                job.unwatched_since = now()
                if absent[job.kernel] > job.spec.grace:
                    job.abort(_grace_is_over(job))
            elif waited and unwatched > ABANDONED_SECONDS and not job.stopping:
                job.cancel()
        moment = now()
        for job in list(self._ended.values()):
            if job.watchers or job.kernel in paused or job.kernel in absent:
                job.ended_at = moment  # its time to read the ending has yet to begin
            elif moment - job.ended_at > LINGER_SECONDS:
                fetching = job.blobs.results and job.kernel in self._kernels.by_id
                if not fetching or moment - job.ended_at > UNFETCHED_SECONDS:
                    del self._ended[job.id]
                    job.blobs.results.clear()

    def unread(self) -> list[GatewayJob]:
        """Those that have ended, and whose result a kernel may still come for."""
        absent = self._kernels.absent()
        cells = [job for job in self._ended.values() if job.spec.grace and job.kernel in absent]
        return [
            *(job for job in self.held.values() if job.ended and job.unread),
            *(job for job in cells if not job.called_off),
        ]

    def held_by(self, notebook: str) -> list[GatewayJob]:
        return [job for job in self.held.values() if job.spec.origin.notebook == notebook]

    def hold(self, job: GatewayJob) -> None:
        for other in self.held_by(job.spec.origin.notebook):
            # With its kernel gone and its name taken, nothing could reach it again.
            if other.spec.name == job.spec.name and other.kernel not in self._kernels.by_id:
                self.release(other.id)
        self.held[job.id] = job

    def _fail_runs_on(self, node: RayNode) -> None:
        # Ray may never end a task whose node froze.
        failure = RayFailure("node died", node.death_message)
        for run in list(self._runs.values()):
            if run.started and run.started.node == node.id:
                run.fail(failure)

    def _cancel_cells_of(self, kernel: str) -> None:
        for job in list(self.active.values()):
            waited = job.spec.kind == pb.JobSpec.WAITED and not job.stopping
            if waited and job.kernel == kernel:
                job.cancel()


def _grace_is_over(job: GatewayJob) -> ClusterLost:
    return ClusterLost(
        f"the link to this notebook was down for more than {format_timespan(job.spec.grace)}, so "
        f"{job.title} was stopped. The cluster goes on. `%config Ipyray.grace` sets that time, "
        "and --bg work needs no link."
    )
