"""The gateway's observer: it wires the probes to the record, and answers for both.

Everything runs on the gateway's event loop. A failure in here is logged and costs evidence; it
never reaches a run.
"""

import asyncio
import functools
import os
import platform
from collections.abc import Awaitable, Callable
from importlib import metadata
from typing import ParamSpec

from ipyray_runtime.client.loss import state_of
from ipyray_runtime.engine.interface import Engine, RayFailure, RayNode
from ipyray_runtime.engine.private_probes import Control, News, ray_token
from ipyray_runtime.explain.phrases import short_name
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.monitor.actions import RecordActions
from ipyray_runtime.gateway.monitor.actor_watch import ActorWatch
from ipyray_runtime.gateway.monitor.cluster_watch import ClusterWatch
from ipyray_runtime.gateway.monitor.deaths import Deaths
from ipyray_runtime.gateway.monitor.early_warnings import EarlyWarnings
from ipyray_runtime.gateway.monitor.failures import Failures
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
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.gateway.work.run import Run
from ipyray_runtime.log import logger, suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.record import events as ev
from ipyray_runtime.record.facts import ActorFacts, WorkerGone
from ipyray_runtime.record.redaction import keep_environment_secret, keep_secret
from ipyray_runtime.registry import ClusterRecord

_P = ParamSpec("_P")


def _harmless(method: Callable[_P, None]) -> Callable[_P, None]:
    @functools.wraps(method)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            method(*args, **kwargs)
        except Exception:
            logger.exception("the record missed an event")

    return guarded


async def _or_unknown(
    explaining: Awaitable[pb.Fault], error: str, failure: RayFailure | None
) -> pb.Fault:
    try:
        return await explaining
    except Exception:
        logger.exception("a death could not be explained")
        said = f" Ray said: {failure.text}" if failure else ""
        message = (
            f"the cause is unknown, as ipyray failed to examine it (see `%cluster logs`).{said}"
        )
        return pb.Fault(error=error, message=message)


class ClusterMonitor:
    def __init__(
        self,
        record: ClusterRecord,
        engine: Engine,
        nodes: Nodes,
        values: Values,
        runs: dict[str, Run],
        jobs: Jobs,
        own_actors: Actors,
        tables: TableStore,
        handlers: ActionHandlers,
        link_secret: str,
    ) -> None:
        self._nodes, self._runs = nodes, runs
        keep_secret(record.token, link_secret, ray_token())
        keep_environment_secret()
        self._recorder = recorder = Recorder(record.record_dir)
        recorder.load()
        self._workers = workers = WorkerIndex()
        self._cluster = cluster = ClusterWatch(
            Control(engine.address),
            recorder,
            own_address=engine.own_ip,
            name_of=self._name_of,
            control_state=lambda: state_of(record.gcs) if record.gcs else "",
        )
        self._exits = WorkerExits(cluster, recorder, workers, has_supervisor=record.kind == "local")
        self._actors = actors = ActorWatch(
            own_actors, tables, cluster, recorder, workers, self._exits
        )
        self._deaths = Deaths(values, cluster, recorder, self._exits, actors)
        self._jobs = JobWatch(
            jobs, own_actors, recorder, Stalls(nodes, jobs, cluster, workers, actors)
        )
        self._failures = Failures(runs, cluster, recorder, self._jobs, actors)
        self._values = ValueWatch(engine, nodes, values, recorder)
        self._warnings = EarlyWarnings(cluster, recorder, workers, actors)
        self._tables = MonitorTables(tables, nodes.own, cluster, recorder, workers)
        cluster.on_measured = self._warn_about
        actors.on_death = self._failures.tell_maker
        actions = RecordActions(cluster, recorder, self._jobs, self._values, self._tables)
        actions.install(handlers)
        self.node_logs = actions.node_logs
        nodes.on_death.append(self._node_died)
        if jobs.replaced_another:
            self._values.note_what_the_last_gateway_held()

    async def run(self) -> None:
        recorder = self._recorder
        recorder.add(
            ev.GatewayStarted(pid=os.getpid(), versions=await asyncio.to_thread(_versions))
        )
        await asyncio.gather(
            self._cluster.follow(self._hear, self._actors.catch_up),
            self._cluster.check_control(),
            self._every_second("samples and values", self._tidy),
            self._every_second("jobs", self._jobs.check),
            self._every_second("objects", self._tables.list_objects),
        )

    @_harmless
    def run_started(self, run: Run) -> None:
        self._workers.note_run(run)
        self._warnings.greet(run)
        if run.job.spec.kind != pb.JobSpec.WAITED:
            self._jobs.follow(run.job)

    @_harmless
    def run_ended(self, run: Run, ending: pb.Ending) -> None:
        if ending.kind in (pb.Ending.RAISED, pb.Ending.FAULT):
            self._failures.of_run(run, ending)
        elif ending.kind == pb.Ending.DONE and run.job.is_open:
            followed = self._jobs.follow(run.job)
            followed.longest_run = max(followed.longest_run, ending.seconds, 1e-3)

    @_harmless
    def job_refused(self, spec: pb.JobSpec, fault: pb.Fault) -> None:
        self._failures.of_job(spec, fault)

    @_harmless
    def killing_worker(self, run: Run) -> None:
        if run.started:
            asked = "its timeout" if run.timed_out else "an interrupt"
            why = f"ipyray killed it, as {short_name(run_subject(run))} ignored {asked}"
            self._recorder.add(ev.KillAsked(target=run.started.worker, why=why), routine=True)

    @_harmless
    def actor_created(self, replica: Replica) -> None:
        self._actors.adopt(replica)

    @_harmless
    def killing_actor(self, replica: Replica, reason: str) -> None:
        self._deaths.of_actor_on_request(replica, reason)

    @_harmless
    def value_kept(self, value: Value) -> None:
        self._values.kept(value)

    async def explain_raised(self, run: Run, ending: pb.Ending) -> None:
        try:
            await self._failures.annotate(run, ending)
        except Exception:
            logger.exception("an error could not be explained")

    async def explain_death(self, run: Run, failure: RayFailure | None) -> pb.Fault:
        return await _or_unknown(self._deaths.of_run(run, failure), "WorkerDied", failure)

    async def explain_actor_death(self, replica: Replica, failure: RayFailure | None) -> pb.Fault:
        return await _or_unknown(self._deaths.of_actor(replica, failure), "ActorDied", failure)

    async def explain_lost_value(
        self, name: str, node: str, failure: RayFailure | None
    ) -> pb.Fault:
        return await _or_unknown(self._deaths.of_value(name, node, failure), "ObjectLost", failure)

    @_harmless
    def _hear(self, news: News) -> None:
        if isinstance(news, ActorFacts):
            self._actors.hear(news)
        elif isinstance(news, WorkerGone):
            self._exits.begin(news.worker, news.node)

    def _node_died(self, node: RayNode) -> None:
        self._recorder.spawn("values", self._values.note_losses(node.id))

    async def _name_of(self, node: str) -> str:
        if node not in self._nodes.by_id:
            await self._nodes.survey()
        return self._nodes.name_of(node)

    async def _tidy(self) -> None:
        self._tables.publish_samples()
        self._values.note_releases()

    @_harmless
    def _warn_about(self, node: NodeWatch) -> None:
        self._warnings.check(node, self._runs.values())

    async def _every_second(self, probe: str, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(1)
            try:
                await step()
            except Exception as error:
                self._recorder.probe_failed(probe, error)


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version(), "System": platform.platform()}
    for package in ("ipyray", "ray", "grpcio", "ipython", "optuna", "numpy", "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
