"""Starting a cluster as a Slurm job, or again, and making it the notebook's."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from ipyray import session
from ipyray.cells.cell_user import cell_user
from ipyray.flags.cluster import NAME, VERBS, cluster_options, ssh_options
from ipyray.flags.slurm import slurm_options
from ipyray.flags.values import nearest
from ipyray.handles import starting
from ipyray.handles.cluster import Cluster
from ipyray.session import on_slurm
from ipyray.text.forcing import forced_by
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry.submissions import is_slurm


class _Notebook(on_slurm.SlurmCaller):
    def __init__(self, name: str, once_stopped: contextlib.ExitStack) -> None:
        self._name, self._once_stopped = name, once_stopped
        self.notebook = session.current().notebook

    def stopped(self) -> None:
        current = session.current()
        if current.cluster and current.cluster.name == self._name:
            starting.leave(current.cluster)
        self.guard()

    def guard(self) -> None:
        self._once_stopped.enter_context(session.current().choosing("The start on Slurm"))

    def queued(self, name: str) -> None:
        session.current().await_allocation(name)

    def keeps_place(self) -> bool:
        return session.current().is_shutting_down()


def with_defaults(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `start`, and for those not given what `Ipyray.clusters` has."""
    current, keys = session.current(), [it.key for it in VERBS["start"][0] if it is not NAME]
    name = _name(function, arguments, current.default_name(cluster_options(function, arguments)))
    defaults = current.settings.clusters.get(name, {})
    for key in defaults.keys() - keys:
        raise IpyrayError(f"Ipyray.clusters[{name!r}] has `{key}`{nearest(key, keys)}")
    unset = {key for key in defaults if arguments[key] is None or arguments[key] is False}
    return {**arguments, **{key: defaults[key] for key in unset}} | (defaults and {"name": name})


def start(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Cluster | None:
    """From the `locals()` of `start` or `restart`. None if the cluster is not Slurm's."""
    current, restart = session.current(), "force" in arguments
    options = cluster_options(function, arguments)
    if restart:
        name = arguments["name"] or current.slurm_name or current.cluster_name
        chosen = current.cluster if current.cluster and current.cluster.name == name else None
        if chosen and not (is_slurm(chosen) or current.awaited_job() or arguments["slurm"]):
            return None  # It has taken the name of an earlier job.
    else:
        name = _name(function, arguments, current.default_name(options))
    asked = name, options, ssh_options(function, arguments), slurm_options(function, arguments)
    switches = {key: arguments[key] for key in ("slurm", "bg", "dry_run")}
    if (plan := on_slurm.plan(*asked, **switches, restart=restart)) is None:
        return None
    with contextlib.ExitStack() as once_stopped:
        caller = _Notebook(name, once_stopped)
        if not (plan.replaces or plan.dry_run):
            caller.guard()
        with cell_user() as user, forced_by("force=True"):
            record, is_new = plan.run(user, caller, force=arguments.get("force", False))
        if record:
            current.choose(record, "Started" if is_new else "Rejoined")
    return Cluster(record or name)


def _name(function: Callable[..., Any], arguments: Mapping[str, Any], default: str) -> str:
    ssh = ssh_options(function, arguments)
    return on_slurm.name_of(arguments["name"], ssh, arguments["slurm"], default)
