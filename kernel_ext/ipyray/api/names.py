"""Getting back what has outlived a kernel."""

from difflib import get_close_matches
from typing import Any

from ipyray import session
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import Progress
from ipyray.handles import actor
from ipyray.handles.background_job import BackgroundJob, JobWatcher
from ipyray.handles.ref import ref_to
from ipyray.session import lifetime, renaming
from ipyray.session.connection import Connection
from ipyray.sweeps import stored
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb


def get(name: str) -> Any:
    """This notebook's actor, background job, sweep or kept value of that name.

    A job's output is shown again under the calling cell.

    >>> counter = ipyray.get("counter")
    """
    connection = session.current().connection()
    lifetime.flush()
    found = connection.find(name) if name else []
    if name and not found and (owner := stored.owner_of(name, None)) != connection.notebook:
        found = [it for it in connection.find("", owner) if _is_sweep(it, name)]
    if not found:
        names = list(dict.fromkeys(holding.name for holding in connection.find()))
        near = get_close_matches(name, names, n=1)
        hint = f"Did you mean `{near[0]}`?" if near else f"It has: {', '.join(names) or 'nothing'}."
        hint += renaming.about(name, connection.notebook, connection.client)
        raise IpyrayError(
            f"this notebook has no `{name}` on cluster `{connection.cluster.name}`. {hint}"
        )
    return _handle(connection, found[-1])


def _is_sweep(holding: pb.Holding, name: str) -> bool:
    return holding.kind == pb.Holding.SWEEP and holding.name == name


def _handle(connection: Connection, holding: pb.Holding) -> Any:
    cluster = connection.cluster.id
    if holding.kind == pb.Holding.VALUE:
        return ref_to(cluster, holding.value)
    if holding.kind == pb.Holding.ACTOR:
        address = actor.address_of(cluster, connection.notebook, holding.name, holding.replicas)
        actor.remember_interface(address, holding.interface)
        return actor.handle_to(address)
    if holding.kind == pb.Holding.SWEEP:
        return stored.held(connection.client, holding.key)
    if (known := lifetime.find(holding.key)) is not None:
        return known
    spec = holding.job
    progress = Progress(spec, CellOutput(), holding.replicas if spec.mapped else None)
    watcher, events = JobWatcher(connection, progress, spec.name), connection.client.watch(spec.id)
    watcher.begin(next(events), events)
    return BackgroundJob(watcher, spec, many=spec.mapped or any(progress.labels))
