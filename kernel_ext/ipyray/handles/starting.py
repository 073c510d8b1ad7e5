"""Starting a cluster on hosts, or again, and making it the notebook's."""

import contextlib

from ipyray import session
from ipyray.cells.cell_user import cell_user
from ipyray.session import plain_ray
from ipyray.text import cluster_status
from ipyray.text.forcing import forced_by
from ipyray_runtime.hosts import launcher
from ipyray_runtime.registry import ClusterOptions, ClusterRecord
from ipyray_runtime.registry.launch import SshOptions


def start(name: str, options: ClusterOptions, ssh: SshOptions) -> ClusterRecord:
    current = session.current()
    with current.choosing(f"The start on {', '.join(ssh.ssh)}"):
        with cell_user() as user:
            record, started = launcher.start(name, options, ssh, user)
        current.choose(record, "Started" if started else "Rejoined")
    if not started and (differences := cluster_status.differences(record, options, ssh)):
        print(f"{differences} `%cluster restart` with these options applies them.")
    return record


def restart(
    old: ClusterRecord, options: ClusterOptions, ssh: SshOptions, force: bool
) -> ClusterRecord:
    current = session.current()
    with contextlib.ExitStack() as once_stopped:

        def stopped() -> None:
            leave(old)
            once_stopped.enter_context(current.choosing(f"The restart of `{old.name}`"))

        with cell_user() as user, forced_by("force=True"):
            record = launcher.restart(
                old, options, ssh, user, force=force, notebook=current.notebook, stopped=stopped
            )
        current.choose(record, "Started")
    return record


def leave(record: ClusterRecord) -> None:
    plain_ray.disconnect(record)
    session.current().leave(record)
