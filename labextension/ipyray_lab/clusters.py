"""The server's connections to the clusters under IPYRAY_HOME.

The event loop owns all the state here. The client blocks, so its calls run on threads.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ipyray_runtime import registry
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.log import ignored
from ipyray_runtime.registry import ClusterRecord

if TYPE_CHECKING:
    from ipyray_runtime.client.gateway import Client

Result = TypeVar("Result")

ENDED_KEPT = 20
_ANSWER_SECONDS = 1.0
_DOUBT_SECONDS = 4.0


class ClusterGone(IpyrayError):
    """The cluster was stopped, and will not be back."""


class ClusterConnection:
    def __init__(self, record: ClusterRecord) -> None:
        # gRPC is imported only once there is a cluster: most Jupyter servers never see one.
        from ipyray_runtime.client.gateway import Client

        self.record = record
        self.client = Client(record)
        self.kernels: list[dict[str, Any]] = []
        self.ended = ""
        self.dismissed = False
        self._answered: bool | None = None
        self._question: asyncio.Future[None] | None = None
        self._asked = 0.0

    @property
    def state(self) -> str:
        if self.ended:
            return "lost"
        if self._answered is None and not self._is_listening():
            return "starting"
        overdue = self._question and self.client.clock() - self._asked > _DOUBT_SECONDS
        return "not answering" if overdue or self._answered is False else "running"

    def end(self) -> None:
        try:
            self.ended = self.record.end_reason_file.read_text(errors="replace").strip()
        except OSError:
            ignored()
            self.dismissed = self.record.kind == "remote"
        self.ended = self.ended or ("it was detached" if self.dismissed else "its processes ended")
        self.dismissed |= self.record.normal_end_file.exists()
        self.kernels = []
        self.client.close()

    async def ask_for_kernels(self, threads: ThreadPoolExecutor) -> None:
        """Waits only a moment, so that one frozen cluster does not hold up the list of all."""
        if self._question is None and self.state not in ("lost", "starting"):
            self._asked = self.client.clock()
            self._question = asyncio.ensure_future(self._ask(threads))
        if self._question:
            await asyncio.wait([self._question], timeout=_ANSWER_SECONDS)

    async def _ask(self, threads: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        try:
            self.kernels = await loop.run_in_executor(threads, self.client.rows, "kernels")
            self._answered = True
        except (IpyrayError, ValueError):  # gRPC raises the latter once the channel is closed
            ignored()
            self._answered = False
        finally:
            self._question = None

    def _is_listening(self) -> bool:
        return self.record.kind == "remote" or Path(self.record.scratch, "gateway").exists()


class Clusters:
    def __init__(self) -> None:
        self._connections: dict[str, ClusterConnection] = {}
        # Apart, so that requests held open for changes never keep a button waiting.
        self._watching = ThreadPoolExecutor(64, "ipyray-watch")
        self._acting = ThreadPoolExecutor(16, "ipyray-act")

    async def listing(self) -> list[dict[str, Any]]:
        self._read_registry()
        listed = [one for one in self._connections.values() if not one.dismissed]
        await asyncio.gather(*(one.ask_for_kernels(self._acting) for one in listed))
        return [
            {
                "id": one.record.id,
                "name": one.record.name,
                "state": one.state,
                "cause": one.ended,
                "local": one.record.kind == "local" or bool(one.record.launch),
                "kernels": one.kernels,
            }
            for one in sorted(listed, key=lambda one: one.record.name)
        ]

    def find(self, cluster: str) -> ClusterConnection:
        if cluster not in self._connections:
            self._read_registry()
        if cluster not in self._connections:
            raise ClusterGone("the cluster is no longer running")
        return self._connections[cluster]

    async def call(
        self, cluster: str, work: "Callable[[Client], Result]", holds: bool = False
    ) -> Result:
        connection = self.find(cluster)
        if not connection.ended:
            threads = self._watching if holds else self._acting
            loop = asyncio.get_running_loop()
            try:
                return await loop.run_in_executor(threads, work, connection.client)
            except (ClusterLost, ValueError):
                self._read_registry()
                if not connection.ended:
                    raise
        name, why = connection.record.name, connection.ended
        detached = connection.record.kind == "remote" and not connection.record.launch
        if connection.record.normal_end_file.exists() or detached:
            raise ClusterGone(f"cluster {name} has ended: {why}")
        raise ClusterLost(f"cluster {name} was lost: {why}")

    async def explain_loss(self, cluster: str) -> str:
        from ipyray_runtime.client.loss import explain_loss

        connection = self.find(cluster)
        if not connection.ended:
            raise IpyrayError(f"cluster {connection.record.name} has not been lost")
        return await asyncio.to_thread(explain_loss, connection.record, connection.ended)

    async def stop(self, cluster: str, force: bool, kernel: str) -> None:
        from ipyray_runtime.cluster import control

        connection = self.find(cluster)
        own = (row["notebook"] for row in connection.kernels if row["jupyter_kernel"] == kernel)
        notebook = next(own, "") if kernel else ""
        if connection.record.reloaded():
            await asyncio.get_running_loop().run_in_executor(
                self._acting,
                lambda: control.stop(connection.record, force=force, notebook=notebook),
            )
        connection.dismissed = True

    def close(self) -> None:
        for connection in self._connections.values():
            connection.client.close()
        for threads in (self._watching, self._acting):
            threads.shutdown(wait=False, cancel_futures=True)

    def _read_registry(self) -> None:
        # A record is saved a moment before its supervisor exists.
        records = {r.id: r for r in registry.all_clusters() if r.supervisor or r.kind == "remote"}
        for record in records.values():
            if record.id not in self._connections:
                self._connections[record.id] = ClusterConnection(record)
            self._connections[record.id].record = record
        names = {record.name for record in records.values()}
        for cluster, connection in self._connections.items():
            if not connection.ended and not (cluster in records and connection.record.is_running()):
                connection.end()
            # A lost cluster is listed until it is cleared, or another takes its name.
            connection.dismissed |= cluster not in records and connection.record.name in names
        ended = [key for key, one in self._connections.items() if one.ended and key not in records]
        for cluster in ended[:-ENDED_KEPT]:
            del self._connections[cluster]
