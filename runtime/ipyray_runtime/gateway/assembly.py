"""Makes the gateway's parts, and gives each the others that it uses."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from ipyray_runtime.engine.interface import Engine
from ipyray_runtime.gateway.api.cluster_actions import ClusterActions
from ipyray_runtime.gateway.api.holdings import Holdings
from ipyray_runtime.gateway.api.service import GatewayService
from ipyray_runtime.gateway.api.survey import SurveyActions
from ipyray_runtime.gateway.api.tables import GatewayTables
from ipyray_runtime.gateway.api.work_actions import WorkActions
from ipyray_runtime.gateway.blobs import Blobs
from ipyray_runtime.gateway.handlers import ActionHandlers
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.lifetime import Lifetime
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.gateway.supervisor_pipe import SupervisorPipe
from ipyray_runtime.gateway.sweeps.service import SweepService
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.gateway.work.actor import ActorObserver
from ipyray_runtime.gateway.work.actors import Actors
from ipyray_runtime.gateway.work.definition import ActorDefinitions
from ipyray_runtime.gateway.work.gpu_workers import GpuWorkers
from ipyray_runtime.gateway.work.held_results import HeldResults
from ipyray_runtime.gateway.work.job import GatewayJob
from ipyray_runtime.gateway.work.job_blobs import JobBlobs, ValueObserver, pin_inputs
from ipyray_runtime.gateway.work.jobs import Jobs
from ipyray_runtime.gateway.work.links import Links
from ipyray_runtime.gateway.work.replica_processes import ReplicaProcesses
from ipyray_runtime.gateway.work.run import Launcher, Run, RunObserver
from ipyray_runtime.gateway.work.submission import Submissions
from ipyray_runtime.gateway.work.waiting import Waiting
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.actions import note_kernel_end, release_object
from ipyray_runtime.registry import ClusterRecord


class Monitor(RunObserver, ActorObserver, ValueObserver, Protocol):
    """What the parts tell the event record, and ask of it. All calls come on the event loop."""

    async def run(self) -> None:
        """Watch the cluster for as long as the gateway lives."""

    async def node_logs(self, node: str, lines: int) -> str: ...
    def watch_gpu_workers(self, gpu_workers: GpuWorkers) -> None:
        """Record why each ends, and have them give way to plain Ray work too."""


class Assembled(NamedTuple):
    """The parts that the gateway's process serves and runs. No part is given this."""

    service: GatewayService
    sweeps: SweepService
    nodes: Nodes
    monitor: Monitor
    lifetime: Lifetime


async def assemble(
    cluster: ClusterRecord,
    engine: Engine,
    supervisor: SupervisorPipe,
    make_monitor: Callable[..., Monitor],
) -> Assembled:
    gateway_id, local = uuid.uuid4().hex[:8], cluster.kind == "local"
    marker = Path(cluster.scratch, "has-served")
    replaced_another = marker.exists()
    marker.touch()

    handlers, tables, kernels, nodes = ActionHandlers(), TableStore(), Kernels(), Nodes(engine)
    await nodes.survey()
    if not local:
        nodes.addable, nodes.open_ended = await engine.growth()
    blobs, values = Blobs(engine, nodes, kernels, local=local), Values(kernels)
    pools, gpu_workers = Pools(engine, kernels), GpuWorkers(kernels)

    runs: dict[str, Run] = {}
    jobs = Jobs(runs, nodes, kernels, blobs, replaced_another=replaced_another)
    actors = Actors(nodes)
    gpu_workers.held_by_actors = actors.gpu_shares
    links = Links(runs, actors)
    address = await links.listen(
        Path(cluster.scratch, f"link-{gateway_id}") if cluster.is_on_one_machine else engine.own_ip
    )
    monitor = make_monitor(
        cluster, engine, nodes, values, runs, jobs, actors, tables, handlers, links.secret
    )

    monitor.watch_gpu_workers(gpu_workers)

    link_details = pb.Assignment(link=address, link_secret=links.secret, cluster=cluster.id)
    launcher = Launcher(engine, pools, gpu_workers, nodes, values, monitor, runs, link_details)
    waiting = Waiting(nodes, runs, actors)

    disk = cluster.disk

    def new_job(spec: pb.JobSpec) -> GatewayJob:
        held = JobBlobs(spec, engine, blobs, values, monitor, HeldResults(spec.id, disk))
        jobs.active[spec.id] = GatewayJob(spec, held, launcher, waiting.reason_for, jobs.note_end)
        return jobs.active[spec.id]

    processes = ReplicaProcesses(engine, pools, monitor, cluster.is_on_one_machine)
    definitions = ActorDefinitions(
        cluster, engine, processes, nodes, actors, waiting, monitor, new_job
    )
    submissions = Submissions(gateway_id, nodes, jobs, actors, definitions, new_job)
    sweeps = SweepService(cluster, tables, blobs, handlers)
    lifetime = Lifetime(cluster, supervisor, nodes, kernels, values, jobs, actors, sweeps.running)
    allocation = lifetime.allocation
    GatewayTables(cluster, engine, nodes, kernels, blobs, values, jobs, actors, allocation).install(
        tables
    )
    for actions in (
        ClusterActions(cluster, supervisor, nodes, actors, lifetime, monitor.node_logs),
        WorkActions(jobs, actors, definitions),
        SurveyActions(engine, nodes, pools),
    ):
        actions.install(handlers)
    holdings = Holdings(kernels, blobs, values, jobs, actors, sweeps.tables.holdings)
    handlers.add(release_object, holdings.release)
    handlers.add(note_kernel_end, kernels.note_end)
    service = GatewayService(
        cluster.id, gateway_id, nodes, kernels, pools, blobs, jobs, submissions, holdings,
        tables, handlers, monitor, allocation,
    )  # fmt: skip

    sweeps.recover()
    await definitions.adopt_survivors(lambda spec: pin_inputs(spec, blobs, values))
    return Assembled(service, sweeps, nodes, monitor, lifetime)
