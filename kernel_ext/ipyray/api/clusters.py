"""Starting, joining and stopping clusters."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from ipyray import session
from ipyray.cells.cell_user import cell_user
from ipyray.cells.output import CellOutput
from ipyray.flags.cluster import cluster_options, ssh_options
from ipyray.handles import slurm_start, starting
from ipyray.handles.cluster import Cluster
from ipyray.session import attaching, on_hosts, on_slurm, plain_ray
from ipyray.text import cluster_status, quantities
from ipyray.text.forcing import forced_by
from ipyray_runtime import registry
from ipyray_runtime.cluster import control
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.registry.submissions import is_slurm


def start(
    name: str | None = None,
    *,
    ssh: str | Sequence[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    allow_public: bool = False,
    workdir: str | os.PathLike[str] | None = None,
    nodes: int | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    memory: quantities.Size | None = None,
    resources: Mapping[str, float] | None = None,
    object_store: quantities.Size | None = None,
    idle_timeout: quantities.Duration | None = None,
    slurm: bool = False,
    time: quantities.Duration | None = None,
    partition: str | None = None,
    account: str | None = None,
    qos: str | None = None,
    sbatch: str | None = None,
    before: str | None = None,
    requeue: int | None = None,
    bg: bool = False,
    dry_run: bool = False,
) -> Cluster:
    """Start a Ray cluster, or rejoin the running one of that name. Resources are per node.

    It runs on this machine, or on the hosts that `ssh` names, of which the first is the head.
    With `slurm` it is a job, which is submitted here or from the login node that `ssh` names.

    >>> ipyray.start(nodes=2, cpus=4)
    >>> ipyray.start(ssh="gpu-box")
    >>> ipyray.start(slurm=True, ssh="login", gpus=1, time="4h")
    """
    arguments = slurm_start.with_defaults(start, locals())
    if submitted := slurm_start.start(start, arguments):
        return submitted
    options, hosts = cluster_options(start, arguments), ssh_options(start, arguments)
    current, name = session.current(), arguments["name"]
    lost = current.cluster if current.joined() and not hosts.ssh else None
    if (
        lost
        and lost.launch
        and name in (None, lost.name)
        and not (lost.is_running() or is_slurm(lost))
    ):
        return Cluster(starting.restart(lost, options, hosts, False))  # as its error advised
    meant, hosts = on_hosts.complete(name, current.default_name(options), hosts)
    return Cluster(
        starting.start(meant, options, hosts) if hosts.ssh else current.start(name, options)
    )


def attach(
    address: str,
    *,
    name: str | None = None,
    fingerprint: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    tls: bool = True,
    idle_timeout: quantities.Duration | None = None,
) -> Cluster:
    """Use a Ray cluster that is running already.

    `address` is `HOST:PORT` or `auto` if this machine is one of its nodes, and otherwise the
    `ipyray://HOST:PORT` that `ipyray serve` printed, with its `fingerprint`. The token comes
    from `token_file`, from IPYRAY_TOKEN, or from a prompt.

    >>> ipyray.attach("auto")
    """
    options = cluster_options(attach, locals())
    current = session.current()
    with current.choosing("The attach", or_default=True), plain_ray.users_own_settings():
        record = attaching.attach(address, name, options, fingerprint, token_file, tls=tls)
    if (old := current.joined(record.id)) and not attaching.has_same_access(old.cluster, record):
        current.leave(old.cluster)
    connection = current.choose(record, "Attached to")
    with contextlib.closing(CellOutput()) as output:
        notes = connection.node_survey.refresh(connection.presence.heartbeat, output.status)
        output.clear_status()
    for note in notes:
        print(note)
    return Cluster(record)


def restart(
    name: str | None = None,
    *,
    force: bool = False,
    ssh: str | Sequence[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    allow_public: bool = False,
    workdir: str | os.PathLike[str] | None = None,
    nodes: int | None = None,
    cpus: int | None = None,
    gpus: int | None = None,
    memory: quantities.Size | None = None,
    resources: Mapping[str, float] | None = None,
    object_store: quantities.Size | None = None,
    idle_timeout: quantities.Duration | None = None,
    slurm: bool = False,
    time: quantities.Duration | None = None,
    partition: str | None = None,
    account: str | None = None,
    qos: str | None = None,
    sbatch: str | None = None,
    before: str | None = None,
    requeue: int | None = None,
    bg: bool = False,
    dry_run: bool = False,
) -> Cluster:
    """Stop a cluster and start it again, with its old options but for those given."""
    if submitted := slurm_start.start(restart, locals()):
        return submitted
    options, hosts = cluster_options(restart, locals()), ssh_options(restart, locals())
    meant, record = _named(name)
    last = record or session.current().cluster
    if last and last.launch and last.name == meant and not is_slurm(last):
        return Cluster(starting.restart(last, options, hosts, force))
    name, hosts = on_hosts.complete(meant if record else name, meant, hosts)
    if record and record.kind != "local":
        raise IpyrayError(
            f"ipyray did not start `{name}`: use `%cluster detach`, then attach again"
        )
    if record:
        _stop(record, force)
        options = record.options.but(options)
    if hosts.ssh:
        return Cluster(starting.start(name, options, hosts))
    return Cluster(session.current().start(name, options))


def stop(name: str | None = None, *, force: bool = False) -> None:
    """Stop a cluster that ipyray started, or the gateway beside an attached one.

    It is refused while other notebooks have work there, unless `force` is given.
    """
    name, record = _named(name)
    with cell_user() as user:
        cancelled = on_slurm.stop(name, user, force=force)
    if cancelled:
        print(cancelled)
        return
    if record is None:
        print(f"No cluster named `{name}` is running.")
        return
    _stop(record, force)
    print(cluster_status.stopped(record))


def detach() -> None:
    """Leave the cluster, which goes on with its actors, jobs and sweeps."""
    current = session.current()
    if current.cluster is None or current.joined() is None:
        print("This notebook is on no cluster.")
        return
    plain_ray.disconnect(current.cluster)
    current.leave(current.cluster)
    print(f"Left cluster `{current.cluster.name}`, which goes on.")


def cluster() -> Cluster:
    """The cluster that this notebook uses. If it has never chosen one, the default is started."""
    return Cluster(session.current().connection().cluster)


def clusters() -> list[Cluster]:
    """The clusters that are running under IPYRAY_HOME."""
    return [Cluster(record) for record in registry.all_clusters() if record.is_running()]


def _named(name: str | None) -> tuple[str, ClusterRecord | None]:
    current = session.current()
    name = name or current.cluster_name
    lost = current.cluster if current.cluster and current.cluster.name == name else None
    return name, registry.find(name) or (lost if current.joined() else None)


def _stop(record: ClusterRecord, force: bool) -> None:
    notebook, leave = session.current().notebook, lambda: starting.leave(record)
    with cell_user() as user, forced_by("force=True"):
        control.stop(record, force=force, notebook=notebook, before=leave, user=user)
