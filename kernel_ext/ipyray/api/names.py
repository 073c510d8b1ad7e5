"""Getting back what has outlived a kernel."""

from difflib import get_close_matches
from typing import Any

from ipyray import session
from ipyray.cells.output import CellOutput
from ipyray.handles import actor, lifetime
from ipyray.handles.background_job import BackgroundJob, follow
from ipyray.handles.ref import ref_to
from ipyray.session.connection import Connection
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb

_KINDS = {
    pb.Holding.JOB: "job",
    pb.Holding.ACTOR: "actor",
    pb.Holding.VALUE: "kept value",
    pb.Holding.SWEEP: "sweep",
}


def get(name: str) -> Any:
    """This notebook's actor, background job, sweep or kept value of that name.

    A job's output is shown again under the calling cell.

    >>> counter = ipyray.get("counter")
    """
    connection = session.current().connection()
    lifetime.flush()
    found = connection.find(name) if name else []
    if not found:
        names = list(dict.fromkeys(holding.name for holding in connection.find()))
        near = get_close_matches(name, names, n=1)
        hint = f"Did you mean `{near[0]}`?" if near else f"It has: {', '.join(names) or 'nothing'}."
        raise IpyrayError(
            f"this notebook has no `{name}` on cluster `{connection.cluster.name}`. {hint}"
        )
    return _handle(connection, found[-1])


def describe_holdings(connection: Connection) -> str:
    listed = [
        f"`{holding.name}` ({', '.join(filter(None, [_KINDS[holding.kind], holding.state]))})"
        for holding in connection.find()
        if holding.state != "dead"
    ]
    if not listed:
        return ""
    more = f" and {len(listed) - 20} more" if len(listed) > 20 else ""
    return f'Still there: {", ".join(listed[:20])}{more}. ipyray.get("name") returns one.'


def _handle(connection: Connection, holding: pb.Holding) -> Any:
    cluster = connection.cluster.id
    if holding.kind == pb.Holding.VALUE:
        return ref_to(cluster, holding.value)
    if holding.kind == pb.Holding.ACTOR:
        address = actor.address_of(cluster, connection.notebook, holding.name, holding.replicas)
        actor.learn(address, holding.interface)
        return actor.handle_to(address)
    if holding.kind == pb.Holding.SWEEP:
        from ipyray.sweeps.stored import held

        return held(connection.client, holding.key)
    if (known := lifetime.find(holding.key)) is not None:
        return known
    spec = holding.job
    following = follow(
        connection, spec, CellOutput(), holding.replicas if spec.mapped else None, submit=False
    )
    return BackgroundJob(following, spec, many=spec.mapped or any(following.progress.labels))
