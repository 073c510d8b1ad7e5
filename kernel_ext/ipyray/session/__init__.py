"""The one session of this process: its shell, its settings, and the cluster that it chose."""

import contextlib
import copy
import functools
import os
import re
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ipyray.session import allocation_warnings, log_file, plain_ray
from ipyray.session.naming import DefaultNames, running
from ipyray.session.notebook_identity import NotebookIdentity
from ipyray.session.settings import Ipyray
from ipyray.text import cluster_status
from ipyray_runtime import registry
from ipyray_runtime.errors import ClusterLost, IpyrayError
from ipyray_runtime.ipython import running_shell
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, submissions
from ipyray_runtime.registry.choices import ChoiceKeys
from ipyray_runtime.registry.submissions import SlurmSubmission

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
        # While `%autoremote` is on, its flags by their keys.
        self.autoremote: dict[str, Any] | None = None
        self.identities = NotebookIdentity()
        self._connections: dict[str, Connection] = {}
        self._detached = False
        self._names = DefaultNames(self._choice_keys)
        self._failed_choice: tuple[str, bool] | None = None  # its message, and whether it raises
        self._awaited = ""  # the name of the chosen cluster, while that is a queued Slurm job
        self._cell_seen: int | None = None
        self._lock = threading.RLock()

    @property
    def shell(self) -> "InteractiveShell | None":
        return running_shell()

    @property
    def namespace(self) -> dict[str, Any]:
        shell = self.shell
        return shell.user_ns if shell else vars(sys.modules["__main__"])

    @property
    def identity(self) -> str:
        """The notebook's identity as it asks for it; a gateway may grant another."""
        return self.settings.notebook or self.identities.current(self.shell)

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

    @property
    def cluster_name(self) -> str:
        """Of the cluster that the next cell would use."""
        choice = self._names.last()
        own = self._awaited or (self.cluster.name if self.cluster else "")
        if own and not (choice and choice.pending and running(choice.cluster)):
            return own
        return self._names.for_a_cell(self.settings)

    @property
    def slurm_name(self) -> str:
        """Of the Slurm cluster that an earlier kernel of this notebook chose, ended or not."""
        choice = None if self.cluster or self._awaited else self._names.last()
        return choice.cluster if choice and submissions.find(choice.cluster) else ""

    def awaited_job(self) -> SlurmSubmission | None:
        """The Slurm job for whose allocation the next cell waits."""
        if self._awaited:
            return submissions.find(self._awaited)
        if self.cluster is None:
            job = submissions.find(self.cluster_name)
            return job if job and job.is_queued() else None
        requeued = (
            self.cluster.launch and not self._detached and self.cluster.requeued_file.exists()
        )
        return submissions.find(self.cluster.name) if requeued else None

    def await_allocation(self, name: str) -> None:
        """Chooses a cluster whose Slurm job is queued."""
        self._awaited, self._failed_choice = name, None
        self._names.remember(name)

    def connection(self) -> "Connection":
        """The chosen cluster's. A session that never chose one rejoins or starts the default."""
        with self._lock:
            self._follow_panel()
            if self._failed_choice:
                message, raises = self._failed_choice
                if raises:
                    raise ClusterLost(f"{message}\nStart or attach a cluster to go on.")
                self._failed_choice = None
                print(message)
            if job := self.awaited_job():
                self._join_allocation(job)
            if self.cluster is None:
                last, name = self._names.last(), self.cluster_name
                if last and last.cluster != name and not self.settings.names_cluster():
                    print(f"Cluster `{last.cluster}`, which this notebook last used, has ended.")
                if self.settings.clusters.get(name) and not running(name):
                    raise ClusterLost(f"`{name}` is not running; `%cluster start` starts it")
                self.start(name, ClusterOptions())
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

        if not name:
            self._names.await_panel()
        record, started = control.start(name or self.default_name(options), options)
        self.choose(record, "Started" if started else "Rejoined")
        if not started and (differences := cluster_status.differences(record, options)):
            print(f"{differences} `%cluster restart` with these options applies them.")
        return record

    @contextlib.contextmanager
    def choosing(self, what: str, *, or_default: bool = False) -> Iterator[None]:
        """Around a start or an attach, so that work meant for it does not run elsewhere unnoticed.

        If it fails, cells raise until a cluster is chosen. With `or_default` they run, and the
        first of them says what failed.
        """
        try:
            yield
        except (IpyrayError, KeyboardInterrupt) as error:
            cause = str(error).partition("\n")[0] or "it was interrupted"
            self._failed_choice = f"{what} failed: {cause}", not or_default
            raise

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
            self.cluster, self._detached, self._failed_choice = cluster, False, None
            self._awaited = ""
            self._names.remember(cluster.name)
            plain_ray.point_at(cluster)
        print(cluster_status.headline(verb, connection.client))
        from ipyray.session import renaming

        told = connection.describe_holdings()
        if told := told or renaming.on_joining(connection.notebook, connection.client):
            print(told)
        return connection

    def leave(self, cluster: ClusterRecord) -> None:
        with self._lock:
            if connection := self._connections.pop(cluster.id, None):
                connection.close()
            if self.cluster and self.cluster.id == cluster.id:
                self._detached = True
                self._names.forget()
                plain_ray.point_at(None)

    def origin(self, connection: "Connection") -> pb.Origin:
        result = self.shell and self.shell.displayhook.exec_result
        return pb.Origin(
            kernel=self.kernel,
            notebook=connection.notebook,
            cell_id=self.cell_id,
            cell_number=getattr(result, "execution_count", None) or 0,
        )

    def note_error(self, error: BaseException | None) -> None:
        if isinstance(error, IpyrayError):
            # A copy, since a traceback would keep a failed cell's inputs alive.
            self.last_error = time.time(), copy.copy(error)

    def _choice_keys(self) -> ChoiceKeys:
        """A script has no choice kept: it shares its identity with all others in its folder."""
        shell = self.shell
        return ChoiceKeys(_jupyter_kernel_id(shell), self.identity if shell else "")

    def default_name(self, options: ClusterOptions) -> str:
        """The cluster that a start means when it names none."""
        return self._names.for_a_start(self.settings, options)

    def _follow_panel(self) -> None:
        """Once in a cell, so that a click does not move the rest of a running one."""
        cell = self.shell.execution_count if self.shell else None
        if cell == self._cell_seen:
            return
        choice = self._names.await_panel()
        self._cell_seen = cell
        if not (choice and choice.pending):
            return
        if record := running(choice.cluster):
            self.choose(record, "Joined")
        elif self._detached:
            self._names.forget()
        elif self.cluster:
            self._names.remember(self.cluster.name)

    def _join_allocation(self, job: SlurmSubmission) -> None:
        from ipyray.session.asking import LineUser
        from ipyray_runtime.slurm import launcher

        self._awaited, user = job.name, LineUser()
        try:
            cluster = launcher.join(job, user)
        finally:
            user.status("")
        self.choose(cluster, "Joined")

    def _join(self, cluster: ClusterRecord) -> "Connection":
        from ipyray.session.connection import Connection
        from ipyray_runtime.client.presence import hello

        connection = self._connections.get(cluster.id)
        if connection and connection.asked_for != self.identity:
            self._connections.pop(cluster.id).presence.close()
            connection = None
        if connection is None:
            greeting = hello(self.kernel, self.identity, _jupyter_kernel_id(self.shell))
            connection = Connection(cluster, greeting, self.settings.grace_seconds)
            self._connections[cluster.id] = connection
            if submissions.is_slurm(cluster):
                allocation_warnings.follow(connection, self._connections.values())
        connection.await_link(self.settings.grace_seconds)
        for line in connection.take_notices():
            print(line)
        return connection


def _jupyter_kernel_id(shell: "InteractiveShell | None") -> str:
    application = getattr(getattr(shell, "kernel", None), "parent", None)
    found = re.search(r"kernel-([\w-]+)\.json$", getattr(application, "connection_file", ""))
    return found[1] if found else ""


def is_worker() -> bool:
    return "ray" in sys.modules and "RAY_RAYLET_PID" in os.environ


_session = functools.cache(Session)
# gRPC's connections do not survive a fork.
os.register_at_fork(after_in_child=_session.cache_clear)


def current() -> Session:
    if is_worker():
        raise IpyrayError(
            "remote code cannot start or steer ipyray's work. Call an actor, or use Ray itself."
        )
    return _session()
