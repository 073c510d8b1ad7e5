"""A cluster that ipyray started on other machines: asking its hosts, and its end."""

from typing import Any

from ipyray_runtime import registry
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.record.files import EventFile, from_dict
from ipyray_runtime.record.supervisor_notes import cluster_stopped
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.registry.launch import RemoteHost
from ipyray_runtime.ssh import tunnel
from ipyray_runtime.ssh.login import Login, Logins
from ipyray_runtime.ssh.user import NOBODY, User


def ask(
    cluster: ClusterRecord, host: RemoteHost, verb: str, user: User | None = None, /, **given: Any
) -> Any:
    """Of the cluster's program on one of its hosts. Without a `user`, it never logs in."""
    assert cluster.launch
    logins = Logins(cluster.scratch)
    shell = logins.open(host.name, user) if user else logins[host.name]
    return shell.ask(host, cluster.launch.program, verb, name=cluster.name, **given)


def register(cluster: ClusterRecord, logins: Logins) -> None:
    """Makes it known under IPYRAY_HOME, and opens its tunnel."""
    cluster.open_record_dir()
    for file in (cluster.end_reason_file, cluster.normal_end_file):
        file.unlink(missing_ok=True)  # It was given up on, and is still there.
    cluster.save()
    tunnel.forward(cluster, logins)
    tunnel.keep(cluster)


def stop(
    cluster: ClusterRecord,
    user: User = NOBODY,
    *,
    force: bool,
    notebook: str,
    keep_logins: bool = False,
) -> None:
    with registry.one_at_a_time(cluster.name):
        if not (latest := cluster.reloaded()):
            return
        try:
            ending = stop_hosts(latest, user, force=force, notebook=notebook)
        except IpyrayError as error:
            if error._code == ErrorCode.OTHERS_HAVE_WORK or keep_logins:
                raise
            if not force:
                # Like any refusal that force overrules, since its work cannot be looked at.
                raise IpyrayError(
                    f"`{cluster.name}` was not stopped: {error}\nIt can only be forgotten here, "
                    "and left to its idle timeout."
                )._with_code(ErrorCode.OTHERS_HAVE_WORK) from None
            user.note(f"Its head cannot be reached, so `{cluster.name}` runs until it is idle.")
            ending = {"reason": "it was forgotten while it could not be reached", "normal": True}
        end(latest, ending, keep_logins=keep_logins)


def stop_hosts(cluster: ClusterRecord, user: User | None, *, force: bool, notebook: str) -> Any:
    """Returns how the cluster ended, for `end`."""
    assert cluster.launch
    head, *others = cluster.launch.hosts
    ending = ask(cluster, head, "stop", user, cluster=cluster.id, force=force, notebook=notebook)
    for host in others:
        with suppress(IpyrayError):  # A node ends by itself a moment after its head.
            ask(cluster, host, "leave", head=head.address)
    return ending


def end(cluster: ClusterRecord, ending: dict[str, Any], *, keep_logins: bool = False) -> None:
    """Keeps what the host said of the cluster's end, for `%why`, and forgets the cluster."""
    assert cluster.launch
    with suppress(OSError):
        if events := list(filter(None, map(from_dict, ending.get("events", ())))):
            EventFile(cluster.record_dir, "events").replace(events)
        else:
            cluster_stopped(cluster.record_dir, ending["reason"])
        registry.write_private(cluster.record_dir / "gateway.log", ending.get("logs", "").encode())
        if ending["normal"]:
            cluster.normal_end_file.touch()
        if ending.get("requeued"):
            keep_logins = True
            cluster.requeued_file.touch()
        cluster.end_reason_file.write_text(ending["reason"])
    cluster.remove_files(keep_scratch=True)
    logins = Logins(cluster.scratch)
    shells = [logins[host.name] for host in cluster.launch.hosts]
    if isinstance(shells[0], Login):
        shells[0].end_forward(tunnel.socket_of(cluster), cluster.launch.target)
    if not keep_logins:
        logins.close()
