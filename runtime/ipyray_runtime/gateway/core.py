"""The gateway's parts, wired together."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.descriptor import ServiceDescriptor

from ipyray_runtime.engine.driver import Engine
from ipyray_runtime.engine.launch import Launcher
from ipyray_runtime.gateway.actors import Actors
from ipyray_runtime.gateway.blobs import Blobs
from ipyray_runtime.gateway.jobs import Jobs
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.links import Links
from ipyray_runtime.gateway.monitor.cluster_monitor import ClusterMonitor
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.gateway.observer import Observer
from ipyray_runtime.gateway.pools import Pools
from ipyray_runtime.gateway.supervisor_pipe import SupervisorPipe
from ipyray_runtime.gateway.table_store import TableStore
from ipyray_runtime.gateway.values import Values
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import ClusterRecord

Result = TypeVar("Result")

_log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, cluster: ClusterRecord, engine: Engine, supervisor: SupervisorPipe) -> None:
        self.id = uuid.uuid4().hex[:8]
        self.cluster = cluster
        self.engine = engine
        self.supervisor = supervisor
        marker = Path(cluster.scratch, "has-served")
        self.replaced_another = marker.exists()
        marker.touch()
        self._tasks: set[asyncio.Task[Any]] = set()

        # What a feature may add to. An action takes keyword arguments and returns JSON; a
        # service has an async method, in snake case, for each of its descriptor's.
        self.actions: dict[str, Callable[..., Awaitable[object]]] = {}
        self.services: list[tuple[ServiceDescriptor, object]] = []
        # Given a notebook, the things that it can get by name.
        self.holdings: list[Callable[[str], list[pb.Holding]]] = []
        # The notebook and title of each piece of work that runs besides the jobs.
        self.running_work: list[Callable[[], list[tuple[str, str]]]] = []

        self.tables = TableStore()
        self.launcher = Launcher(engine)
        self.nodes = Nodes(engine)
        self.kernels = Kernels()
        self.blobs = Blobs(engine, self.nodes, local=cluster.kind == "local")
        self.values = Values(self.kernels)
        self.links = Links(self)
        self.pools = Pools(self)
        self.jobs = Jobs(self)
        self.actors = Actors(self)
        self.observer: Observer = ClusterMonitor(self)

    def spawn(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        """A task that is not collected early, and whose failure is logged."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _log.error("a task of the gateway failed", exc_info=error)
