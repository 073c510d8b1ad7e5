"""The one session of this process: its shell, its settings, and the cluster that it chose."""

import copy
import functools
import os
import re
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ipyray.session import log_file, plain_ray
from ipyray.session.settings import Ipyray
from ipyray.text import cluster_status
from ipyray_runtime import registry
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import ClusterOptions, ClusterRecord

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipyray.session.connection import Connection

# How long after an interrupt Jupyter's request to shut down may take to arrive.
_SHUTDOWN_SECONDS = 0.5


class Session:
    def __init__(self) -> None:
        log_file.start()
        self.kernel = uuid.uuid4().hex
        self.settings = Ipyray()
        self.cell_id = ""
        # The cluster that was chosen, also after it has been lost or stopped.
        self.cluster: ClusterRecord | None = None
        self.last_error: tuple[float, IpyrayError] | None = None
        self._first_directory = Path.cwd()
        self._connections: dict[str, Connection] = {}
        self._detached = False
        self._lock = threading.RLock()

    @property
    def shell(self) -> "InteractiveShell | None":
        ipython = sys.modules.get("IPython")
        return ipython.get_ipython() if ipython else None

    @property
    def namespace(self) -> dict[str, Any]:
        return self.shell.user_ns if self.shell else vars(sys.modules["__main__"])

    @property
    def identity(self) -> str:
        """The notebook's identity as it asks for it; a gateway may grant another."""
        shell = self.shell
        first_directory = shell.starting_dir if shell else self._first_directory
        named = self.settings.notebook or (shell and os.environ.get("JPY_SESSION_NAME"))
        return str(named or first_directory)

    @property
    def notebook(self) -> str:
        """The identity to which its names belong. It needs no live cluster."""
        joined = self.joined()
        return joined.notebook if joined else self.identity

    def is_shutting_down(self) -> bool:
        """Waits a moment to see. To restart or end a kernel, Jupyter first interrupts it."""
        shell = self.shell
        if shell is None or not hasattr(shell, "kernel"):
            return False
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        # ipykernel sets this on its control thread, so also while a cell runs.
        while not shell.exit_now and time.monotonic() < deadline:
            time.sleep(0.01)
        return bool(shell.exit_now)

    def joined(self, cluster_id: str = "") -> "Connection | None":
        """The connection as it is, which may be to a lost cluster."""
        return self._connections.get(cluster_id or (self.cluster.id if self.cluster else ""))

    def connection(self) -> "Connection":
        """The chosen cluster's. A session that never chose one starts the default."""
        with self._lock:
            if self.cluster is None:
                self.start(None, ClusterOptions())
            assert self.cluster
            if self._detached:
                raise ClusterLost(
                    f"this notebook has left cluster `{self.cluster.name}`. "
                    "Use `%cluster start` or `%cluster attach`."
                )
            return self._join(self.cluster)

    def connection_to(self, cluster_id: str, what: str) -> "Connection":
        """For a handle, which belongs to the cluster that made it."""
        with self._lock:
            known = self._connections.get(cluster_id)
            if known and known.presence.is_fresh():  # quicker than looking for its process
                return self._join(known.cluster)
            records = [known.cluster] if known else registry.all_clusters()
            for record in records:
                if record.id == cluster_id and record.is_running():
                    return self._join(record)
            if self.cluster and self.cluster.id == cluster_id and known:
                raise known.client.lost("its processes have ended")
        raise ClusterLost(f"{what} belongs to a cluster that has stopped")

    def start(self, name: str | None, options: ClusterOptions) -> ClusterRecord:
        """Start or rejoin a local cluster, and choose it."""
        from ipyray_runtime.cluster import control

        record, started = control.start(name or self.settings.cluster, options)
        self.choose(record, "Started" if started else "Rejoined")
        if not started and (differences := cluster_status.differences(record, options)):
            print(f"{differences} `%cluster restart` with these options applies them.")
        return record

    def choose(self, cluster: ClusterRecord, verb: str) -> "Connection":
        """Make a running cluster this notebook's, and say so."""
        with self._lock:
            if self.cluster and self.cluster.id != cluster.id:
                plain_ray.disconnect(self.cluster)
            previous = self.joined()
            if previous and previous.cluster.id == cluster.id:
                previous.presence.forget_failure()
            connection = self._join(cluster)
            if previous and previous.cluster.id != cluster.id:
                # Its client stays, for the output of jobs that still run there.
                self._connections.pop(previous.cluster.id).presence.close()
            self.cluster, self._detached = cluster, False
            plain_ray.point_at(cluster)
        print(cluster_status.headline(verb, connection.client))
        if holdings := connection.describe_holdings():
            print(holdings)
        return connection

    def leave(self, cluster: ClusterRecord) -> None:
        with self._lock:
            if connection := self._connections.pop(cluster.id, None):
                connection.close()
            if self.cluster and self.cluster.id == cluster.id:
                self._detached = True
                plain_ray.point_at(None)

    def origin(self, connection: "Connection") -> pb.Origin:
        running = self.shell and self.shell.displayhook.exec_result
        return pb.Origin(
            kernel=self.kernel,
            notebook=connection.notebook,
            cell_id=self.cell_id,
            cell_number=getattr(running, "execution_count", None) or 0,
        )

    def note_error(self, error: BaseException | None) -> None:
        if isinstance(error, IpyrayError):
            # A copy, since a traceback would keep a failed cell's inputs alive.
            self.last_error = time.time(), copy.copy(error)

    def _join(self, cluster: ClusterRecord) -> "Connection":
        from ipyray.session.connection import Connection
        from ipyray_runtime.client.presence import hello

        connection = self._connections.get(cluster.id)
        if connection and connection.asked_for != self.identity:
            self._connections.pop(cluster.id).presence.close()
            connection = None
        if connection is None:
            greeting = hello(self.kernel, self.identity, _jupyter_kernel_id(self.shell))
            connection = self._connections[cluster.id] = Connection(cluster, greeting)
        for line in connection.take_notices():
            print(line)
        return connection


def _jupyter_kernel_id(shell: "InteractiveShell | None") -> str:
    application = getattr(getattr(shell, "kernel", None), "parent", None)
    found = re.search(r"kernel-([\w-]+)\.json$", getattr(application, "connection_file", ""))
    return found[1] if found else ""


def is_worker() -> bool:
    return "RAY_RAYLET_PID" in os.environ and "ray" in sys.modules


_session = functools.cache(Session)
# gRPC's connections do not survive a fork.
os.register_at_fork(after_in_child=_session.cache_clear)


def current() -> Session:
    if is_worker():
        raise IpyrayError(
            "remote code cannot start or steer ipyray's work. Call an actor, or use Ray itself."
        )
    return _session()
