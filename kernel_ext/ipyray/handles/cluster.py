"""A running cluster, as tables."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ipyray import session
from ipyray.cells.cell_user import cell_user
from ipyray.flags import check_keywords
from ipyray.flags.cluster import LINES, cluster_options
from ipyray.handles import starting
from ipyray.handles.copies import copy
from ipyray.session import lifetime, on_hosts, on_slurm
from ipyray.session.connection import Connection
from ipyray.text import quantities
from ipyray_runtime import registry
from ipyray_runtime.errors import ClusterLost
from ipyray_runtime.protocol import actions, rows
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.registry.launch import SshOptions

if TYPE_CHECKING:
    import pandas as pd

_TIMES = ("time", "started", "ended", "submitted", "last_heard")
_NODE_SECONDS = 60


class Cluster:
    """A running cluster."""

    def __init__(self, record: ClusterRecord | str) -> None:
        # A queued Slurm job has only a name.
        self._id, self._name = ("", record) if isinstance(record, str) else (record.id, record.name)

    @property
    def name(self) -> str:
        return self._name

    def nodes(self) -> "pd.DataFrame":
        """Each node's resources and health. Dead nodes stay, with their cause."""
        return _frame(self._connection().client.rows("nodes"), rows.NodeRow).drop(columns="gpus")

    def gpus(self) -> "pd.DataFrame":
        """Each GPU's node, model, use and memory, and the runs that hold it."""
        nodes = self._connection().client.rows("nodes")
        found = [(node["name"], gpu) for node in nodes for gpu in node["gpus"]]
        frame = _frame([gpu for _, gpu in found], rows.GpuRow)
        frame.insert(0, "node", [name for name, _ in found])
        return frame

    def actors(self) -> "pd.DataFrame":
        """Every actor on the cluster, plain Ray's too."""
        return _frame(self._connection().client.rows("actors"), rows.ActorRow)

    def jobs(self) -> "pd.DataFrame":
        """Background jobs, and the cells that are waiting."""
        return _frame(self._connection().client.rows("jobs"), rows.JobRow)

    def objects(self) -> "pd.DataFrame":
        """What is in the object store, by variable and cell, the largest first."""
        lifetime.flush()
        client = self._connection().client
        client.act(actions.refresh_objects())
        found = client.rows("objects") + client.rows("ray_objects")
        return _frame(sorted(found, key=lambda row: -row["size"]), rows.ObjectRow)

    def events(self) -> "pd.DataFrame":
        """The event record, oldest first."""
        return _frame(self._connection().client.act(actions.list_events()), None)

    def logs(self, name: str = "", lines: int = 40) -> str:
        """The end of the gateway's logs, or of a node's or an actor's."""
        lines = check_keywords([LINES], Cluster.logs, locals())["lines"]
        joined = self._connection()
        text = joined.client.act(
            actions.cluster_logs(name=name, lines=lines, notebook=joined.notebook)
        )
        return str(text)

    def put(self, *paths: str | os.PathLike[str], force: bool = False) -> list[str]:
        """Copy files, folders or patterns to the hosts; return the files that differed.

        A file there that ipyray did not put there is named and kept, unless `force` is given.
        """
        return copy(self._connection(), "put", paths, force=force).files

    def get(self, *paths: str | os.PathLike[str], force: bool = False) -> list[str]:
        """Copy files, folders or patterns from the hosts, by the rules of `put`."""
        return copy(self._connection(), "get", paths, force=force).files

    def add_node(
        self,
        host: str | None = None,
        *,
        cpus: int | None = None,
        gpus: int | None = None,
        memory: quantities.Size | None = None,
        resources: Mapping[str, float] | None = None,
        object_store: quantities.Size | None = None,
    ) -> str:
        """Add a node, like the others but for what is given; return its name.

        It runs on the head's machine, or on a `host` that ssh reaches. Under Slurm it is a job.
        """
        options, joined = cluster_options(Cluster.add_node, locals()), self._connection()
        with cell_user() as user:
            if added := on_slurm.add_node(joined.cluster, host, options, user):
                return added
        if host is None:
            return str(joined.client.act(actions.add_node(options.given()), _NODE_SECONDS))

        def restart(hosts: list[str]) -> None:
            self._id = starting.restart(joined.cluster, options, SshOptions(hosts), False).id

        with cell_user() as user:
            return on_hosts.add_host(joined.cluster, host, options, user, restart)

    def kill_node(self, node: str) -> str:
        """Kill a local cluster's node, by name or id, as a crash would; return its name."""
        return str(self._connection().client.act(actions.kill_node(node), _NODE_SECONDS))

    def __repr__(self) -> str:
        return f"<Cluster `{self._name}`>"

    def _connection(self) -> Connection:
        if not self._id:
            if (job := session.current().awaited_job()) and job.name == self._name:
                session.current().connection()
            if not (record := registry.find(self._name)):
                raise ClusterLost(f"cluster `{self._name}` is not running")
            self._id = record.id
        return session.current().connection_to(self._id, f"`{self._name}`")


def _frame(found: Sequence[Mapping[str, Any]], shape: type | None) -> "pd.DataFrame":
    import pandas as pd

    def flat(row: Mapping[str, Any]) -> dict[str, Any]:
        owner = row.get("owner") or {}
        origin = {"notebook": owner.get("notebook"), "cell": owner.get("cell_number")}
        return {k: v for k, v in row.items() if k != "owner"} | (origin if "owner" in row else {})

    columns = list(flat(dict.fromkeys(shape.__annotations__))) if shape else None
    frame = pd.DataFrame([flat(row) for row in found], columns=columns)
    for column in frame.columns.intersection(_TIMES):
        frame[column] = pd.to_datetime(frame[column].astype(float), unit="s", utc=True)
    return frame
