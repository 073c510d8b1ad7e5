"""The gateway's observer: it wires the probes to the record, and answers for both.

Everything runs on the gateway's event loop. A failure in here is logged and costs evidence; it
never reaches a run.
"""

import asyncio
import os
import platform
from collections.abc import Awaitable
from importlib import metadata

from ipyray_runtime.client.loss import state_of
from ipyray_runtime.engine.interface import Engine, RayFailure, RayNode
from ipyray_runtime.engine.private_probes import Gcs, GcsUpdate, ray_token
from ipyray_runtime.explain.phrases import short_name
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.monitor.actions import RecordActions
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.deaths import Deaths
from ipyray_runtime.gateway.monitor.early_warnings import EarlyWarnings
from ipyray_runtime.gateway.monitor.failures import Failures
from ipyray_runtime.gateway.monitor.gpu_watch import GpuWatch
from ipyray_runtime.gateway.monitor.job_watch import JobWatch
from ipyray_runtime.gateway.monitor.node_watch import NodeWatch
from ipyray_runtime.gateway.monitor.recorder import Recorder
from ipyray_runtime.gateway.monitor.stalls import Stalls
from ipyray_runtime.gateway.monitor.tables import MonitorTables
from ipyray_runtime.gateway.monitor.value_watch import ValueWatch
from ipyray_runtime.gateway.monitor.worker_exits import WorkerExits
from ipyray_runtime.gateway.monitor.worker_index import WorkerIndex, run_subject
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.values import Value, Values
from ipyray_runtime.gateway.work.actor import Replica
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.gpu_workers import GpuWorkers
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.log import logger, suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import ActorFacts, WorkerGone
from ipyray_runtime.record.probe_log import may_fail
from ipyray_runtime.record.redaction import keep_environment_secret, keep_secret
from ipyray_runtime.registry import ClusterRecord

_never_raises = may_fail("recording an event")


async def _or_unknown(
    explaining: Awaitable[pb.Fault], error: str, failure: RayFailure | None
) -> pb.Fault:
    try:
        return await explaining
    except Exception:
        logger.exception("a death could not be explained")
        said = f" Ray said: {failure.text}" if failure else ""
        message = "the cause is unknown, as ipyray failed to examine it (see `%cluster logs`)."
        return pb.Fault(error=error, message=message + said)


class ClusterMonitor:
    def __init__(
        self,
        record: ClusterRecord,
        engine: Engine,
        nodes: Nodes,
        values: Values,
        runs: dict[str, Run],
        jobs: Jobs,
        actors: Actors,
        tables: TableStore,
        handlers: ActionHandlers,
        link_secret: str,
    ) -> None:
        self._nodes, self._runs = nodes, runs
        keep_secret(record.token, link_secret, ray_token())
        keep_environment_secret()
        self._recorder = recorder = Recorder(record.record_dir)
        self._workers = workers = WorkerIndex()
        self._cluster_watch = cluster_watch = ClusterWatch(
            Gcs(engine.address),
            recorder,
            own_address=engine.own_ip,
            name_of=self._name_of,
            control_state=lambda: state_of(record.gcs) if record.gcs else "",
            on_measured=self._warn_about,
        )
        self._exits = exits = WorkerExits(cluster_watch, recorder, workers, record.kind == "local")
        actor_watch = ActorWatch(actors, tables, cluster_watch, recorder, workers, exits)
        stalls = Stalls(nodes, jobs, cluster_watch, workers, actor_watch)
        job_watch = JobWatch(jobs, actors, recorder, stalls)
        value_watch = ValueWatch(engine, nodes, values, recorder)
        self._actor_watch, self._job_watch, self._value_watch = actor_watch, job_watch, value_watch
        self._deaths = Deaths(values, cluster_watch, recorder, exits, actor_watch)
        self._gpu_watch = gpus = GpuWatch(runs, actors, workers)
        self._failures = Failures(runs, cluster_watch, recorder, job_watch, actor_watch, gpus)
        self._warnings = EarlyWarnings(cluster_watch, recorder, workers, actor_watch)
        self._tables = MonitorTables(tables, nodes, cluster_watch, recorder, workers, gpus)
        actor_watch.on_death = self._failures.tell_maker
        actions = RecordActions(cluster_watch, recorder, job_watch, value_watch, self._tables)
        actions.install(handlers)
        self.node_logs = actions.node_logs
        nodes.on_death.append(self._node_died)
        if jobs.replaced_another:
            value_watch.note_what_the_last_gateway_held()

    async def run(self) -> None:
        versions = await asyncio.to_thread(_versions)
        self._recorder.add(ev.GatewayStarted(pid=os.getpid(), versions=versions))
        await asyncio.gather(
            self._cluster_watch.follow(self._update, self._actor_watch.catch_up),
            self._cluster_watch.check_gcs(),
            self._recorder.repeat("samples and values", self._tidy),
            self._recorder.repeat("jobs", self._job_watch.check),
            self._recorder.repeat("objects", self._tables.list_objects),
        )

    def watch_gpu_workers(self, gpu_workers: GpuWorkers) -> None:
        def note(worker: str, why: str) -> None:
            asked = ev.KillAsked(target=worker, why=f"ipyray ended it, as {why}")
            self._recorder.add(asked, routine=True)

        self._gpu_watch.idle = gpu_workers
        gpu_workers.on_ending.append(note)

    @_never_raises
    def run_started(self, run: Run) -> None:
        self._workers.note_run(run)
        self._warnings.run_started(run)
        if run.job.spec.kind != pb.JobSpec.WAITED:
            self._job_watch.follow(run.job)

    @_never_raises
    def run_ended(self, run: Run, ending: pb.Ending) -> None:
        self._warnings.run_ended()
        if ending.kind in (pb.Ending.RAISED, pb.Ending.FAULT):
            self._failures.of_run(run, ending)
        elif ending.kind == pb.Ending.DONE and run.job.is_open:
            watched = self._job_watch.follow(run.job)
            watched.longest_run = max(watched.longest_run, ending.seconds, 1e-3)

    @_never_raises
    def job_refused(self, spec: pb.JobSpec, fault: pb.Fault) -> None:
        self._failures.of_job(spec, fault)

    @_never_raises
    def killing_worker(self, run: Run) -> None:
        if run.started:
            asked = "its timeout" if run.timed_out else "an interrupt"
            why = f"ipyray killed it, as {short_name(run_subject(run))} ignored {asked}"
            self._recorder.add(ev.KillAsked(target=run.started.worker, why=why), routine=True)

    @_never_raises
    def actor_created(self, replica: Replica) -> None:
        self._actor_watch.adopt(replica)

    @_never_raises
    def killing_actor(self, replica: Replica, reason: str) -> None:
        self._deaths.of_actor_on_request(replica, reason)

    @_never_raises
    def value_kept(self, value: Value) -> None:
        self._value_watch.kept(value)

    async def explain_raised(self, run: Run, ending: pb.Ending) -> None:
        with may_fail("explaining an error"):
            await self._failures.annotate(run, ending)

    async def explain_death(self, run: Run, failure: RayFailure | None) -> pb.Fault:
        return await _or_unknown(self._deaths.of_run(run, failure), "WorkerDied", failure)

    async def explain_actor_death(self, replica: Replica, failure: RayFailure | None) -> pb.Fault:
        return await _or_unknown(self._deaths.of_actor(replica, failure), "ActorDied", failure)

    async def explain_lost_value(
        self, name: str, node: str, failure: RayFailure | None
    ) -> pb.Fault:
        return await _or_unknown(self._deaths.of_value(name, node, failure), "ObjectLost", failure)

    @_never_raises
    def _update(self, update: GcsUpdate) -> None:
        if isinstance(update, ActorFacts):
            self._actor_watch.update(update)
        elif isinstance(update, WorkerGone):
            self._exits.begin(update.worker, update.node)

    def _node_died(self, node: RayNode) -> None:
        self._recorder.spawn("values", self._value_watch.note_losses(node.id))

    async def _name_of(self, node: str) -> str:
        if node not in self._nodes.by_id:
            await self._nodes.survey()
        return self._nodes.name_of(node)

    async def _tidy(self) -> None:
        self._tables.publish_samples()
        self._value_watch.note_releases()

    @may_fail("warning of trouble")
    def _warn_about(self, node: NodeWatch) -> None:
        self._warnings.check(node, self._runs.values())
        self._gpu_watch.clear_for_plain_ray(node)


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "System": platform.platform()}
    for package in ("ipyray", "ray", "grpcio", "ipython", "optuna", "numpy", "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
