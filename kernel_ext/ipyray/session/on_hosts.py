"""Starting and changing a cluster, here or on hosts, for the notebook and the command alike."""

from collections.abc import Callable

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.hosts import launcher
from ipyray_runtime.protocol import actions
from ipyray_runtime.registry import ClusterOptions, ClusterRecord
from ipyray_runtime.registry.launch import SshOptions, name_for
from ipyray_runtime.ssh.user import User


def complete(name: str | None, default: str, ssh: SshOptions) -> tuple[str, SshOptions]:
    """The cluster's name, and its hosts: those given, or else those that it is running on."""
    if ssh.ssh:
        return name or name_for(ssh.ssh[0]), ssh
    name = name or default
    if (record := registry.find(name)) and record.launch:
        return name, record.launch.options.but(ssh)
    if ssh != SshOptions():
        raise IpyrayError("--python, --workdir and --allow-public go with --ssh")
    return name, ssh


def add_host(
    cluster: ClusterRecord,
    host: str,
    options: ClusterOptions,
    user: User,
    restart: Callable[[list[str]], None],
) -> str:
    """Returns the node's name. `restart` is given all hosts, if the cluster must be replaced."""
    cluster = cluster.reloaded() or cluster
    if not cluster.launch:
        raise IpyrayError(
            f"a host can join only a cluster that --ssh started, and not `{cluster.name}`"
        )
    head = cluster.launch.hosts[0]
    if head.address or host == head.name:
        return launcher.add_host(cluster, host, options, user)
    why = f"`{cluster.name}` listens only on loopback, so {host} can join only in a restart"
    if options.given() or not _is_unused(cluster):
        raise IpyrayError(
            f"{why}, which ends its actors, jobs and kept values, and gives all nodes the same "
            f"flags: `%cluster restart --ssh {head.name},{host}`"
        )
    user.note(f"{why}. It holds nothing that would be lost.")
    restart([head.name, host])
    return name_for(host)


def _is_unused(cluster: ClusterRecord) -> bool:
    try:
        with Client(cluster) as client:
            client.act(actions.prepare_stop(force=False, notebook=""))
    except IpyrayError as error:
        if error._code != ErrorCode.OTHERS_HAVE_WORK:
            raise
        return False
    return True
