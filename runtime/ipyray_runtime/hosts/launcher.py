"""Starting a cluster on hosts that ssh reaches, and changing it, from the notebook's machine."""

import os
import re
import socket
import sys
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from ipyray_runtime import registry
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.hosts import environment, joining, packages
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.registry import ClusterOptions, ClusterRecord
from ipyray_runtime.registry.launch import Launch, RemoteHost, SshOptions
from ipyray_runtime.ssh import launched, tunnel
from ipyray_runtime.ssh.login import Logins
from ipyray_runtime.ssh.user import User

Result = TypeVar("Result")

PROGRAM = Launch.program
# Of Ray's variables, these say where things are on this machine, or are ipyray's to set.
_STAYING = re.compile(r"RAY_(ADDRESS|AUTH_.*|TMPDIR|ENABLE_WINDOWS_OR_OSX_CLUSTER)")


def start(
    name: str, options: ClusterOptions, ssh: SshOptions, user: User, scratch: str = ""
) -> tuple[ClusterRecord, bool]:
    """The running cluster of this name on these hosts, and whether it had to be started.

    `scratch` has the logins of the cluster that this one replaces.
    """
    _check(options, ssh)
    with registry.one_at_a_time(name):
        old = registry.find(name)
        if old and old.is_running() and not (old.launch and old.launch.options.ssh == ssh.ssh):
            raise IpyrayError(
                f"a cluster named `{name}` is running {_place_of(old)}. Choose another name with "
                f"--name, or end that one with `%cluster stop {name}`."
            )
        if old and old.launch and old.is_running():
            if _rejoin(old, user):
                follow_packages(old, user)
                return old, False
            scratch = old.scratch
        elif old:
            shut_down(old, "it was lost, and a new cluster took its name")
        logins = Logins(scratch)
        try:
            return _launch(name, options, ssh, logins, user, again=bool(scratch))
        except BaseException:
            logins.close()
            raise


def restart(
    cluster: ClusterRecord,
    options: ClusterOptions,
    ssh: SshOptions,
    user: User,
    *,
    force: bool,
    notebook: str,
    stopped: Callable[[], None] = lambda: None,
) -> ClusterRecord:
    """With its old options but for these, and with no new login."""
    cluster = cluster.reloaded() or cluster
    assert cluster.launch
    ssh, running = cluster.launch.options.but(ssh), cluster.is_running()
    options = cluster.options.but(options)
    _check(options, ssh)
    launched.stop(cluster, user, force=force, notebook=notebook, keep_logins=True)
    stopped()
    for gone in set(cluster.launch.options.ssh) - set(ssh.ssh) if running else ():
        Logins(cluster.scratch).close_one(gone)
    return start(cluster.name, options, ssh, user, cluster.scratch if running else "")[0]


def add_host(cluster: ClusterRecord, name: str, options: ClusterOptions, user: User) -> str:
    """To a cluster whose head listens on a network. Returns the node's name."""
    with registry.one_at_a_time(cluster.name):
        cluster = cluster.reloaded() or cluster
        assert cluster.launch
        launch, logins = cluster.launch, Logins(cluster.scratch)
        head, others = launch.hosts[0], [it for it in launch.hosts if it.name != name]
        if name == head.name:
            raise IpyrayError(f"{name} is the head of `{cluster.name}`")
        try:
            logins.open(head.name, user)
            (host,), _ = prepare([name], launch.options.python, logins, user)
            host = joining.with_addresses([head, host], launch.options, logins, user)[1]
            (node,) = joining.join(
                cluster, [host], cluster.options.but(options), ray_variables(), logins, user
            )
        except BaseException:
            if others == launch.hosts:
                logins.close_one(name)
            raise
        hosts = [*others, host]
        ssh = replace(launch.options, ssh=[it.name for it in hosts])
        replace(cluster, launch=replace(launch, hosts=hosts, options=ssh)).save()
    return node


def follow_packages(cluster: ClusterRecord, user: User) -> None:
    """Gives the hosts what has changed among the packages of the environment that started it."""
    cluster = cluster.reloaded() or cluster
    launch, logins = cluster.launch, Logins(cluster.scratch)
    if (
        not launch
        or launch.options.python
        or Path(cluster.python).parent != Path(sys.executable).parent
    ):
        return
    own, problems = packages.of_notebook(), []
    if (digest := packages.digest(own)) == launch.packages:
        return

    def spared(work: Callable[[str], Result]) -> Callable[[str], Result | None]:
        """One host that is off or full must not keep cells from the others."""

        def attempt(name: str) -> Result | None:
            try:
                return work(name)
            except IpyrayError as error:
                problems.append(str(error))
                return None

        return attempt

    names = filter(spared(lambda it: logins.open(it, user)), [it.name for it in launch.hosts])
    update = spared(lambda it: environment.prepare(logins[it], it, own, user))
    for note in environment.notes([*filter(None, logins.on_each([*names], update))], own):
        user.note(note)
    for problem in problems:
        again = f"`%cluster start {cluster.name}` tries again."
        user.note(f"The new packages did not arrive: {problem}\n{again}")
    if not problems and (latest := cluster.reloaded()) and latest.launch:
        replace(latest, launch=replace(latest.launch, packages=digest)).save()


def prepare(
    names: Sequence[str], python: str, logins: Logins, user: User, *, again: bool = False
) -> tuple[list[RemoteHost], str]:
    """Logs in to each host and builds its environment. Also returns the packages' digest."""
    for name in names:
        logins.open(name, user)
    own = packages.of_notebook()
    prepared = logins.on_each(
        names, lambda it: environment.prepare(logins[it], it, own, user, python, again=again)
    )
    for shell in (logins[name] for name in names if logins[name].printed):
        user.note(
            f"A login script on {shell.name} prints `{textwrap.shorten(shell.printed, 80)}`. "
            "ipyray passes over that, though scp and rsync cannot."
        )
    for note in environment.notes(prepared, own):
        user.note(note)
    return [one.host for one in prepared], packages.digest(own)


def ray_variables() -> dict[str, str]:
    """Those of the kernel's that configure Ray wherever it runs."""
    ray = {key: value for key, value in os.environ.items() if key.startswith("RAY_")}
    return {key: value for key, value in ray.items() if not _STAYING.fullmatch(key)}


def _check(options: ClusterOptions, ssh: SshOptions) -> None:
    if len(ssh.ssh) > 1 and options.nodes not in (None, 1):
        raise IpyrayError("--nodes does not go with several hosts: each host is one node")


def _place_of(cluster: ClusterRecord) -> str:
    if cluster.launch:
        return f"on {cluster.launch.place}"
    return f"at {cluster.address}" if cluster.kind == "remote" else "on this machine"


def _rejoin(cluster: ClusterRecord, user: User) -> bool:
    """False if it turns out to have ended. Its logins then stay, for the next."""
    assert cluster.launch
    logins, head = Logins(cluster.scratch), cluster.launch.hosts[0]
    shell = logins.open(head.name, user)
    try:
        ending = shell.ask(head, PROGRAM, "look", name=cluster.name, cluster=cluster.id)
    except IpyrayError as error:
        if error._code == ErrorCode.LINK_DOWN:
            raise
        # As when the host was reinstalled. Should the cluster be there, the start finds it.
        ending = {"reason": str(error), "normal": False}
    if ending:
        launched.end(cluster, ending, keep_logins=True)
        return False
    tunnel.forward(cluster, logins)
    tunnel.keep(cluster)
    return True


def _launch(
    name: str, options: ClusterOptions, ssh: SshOptions, logins: Logins, user: User, again: bool
) -> tuple[ClusterRecord, bool]:
    hosts, digest = prepare(ssh.ssh, ssh.python, logins, user, again=again)
    for host in hosts if ssh.workdir else ():
        logins[host.name].ask(host, PROGRAM, "check_workdir", path=ssh.workdir)
    if len(hosts) > 1:
        hosts = joining.with_addresses(hosts, ssh, logins, user)
    head = hosts[0]
    user.status(f"{head.name}: starting Ray")
    given = {"options": asdict(options), "address": head.address, "variables": ray_variables()}
    found = logins[head.name].ask(head, PROGRAM, "start", name=name, **given)
    cluster = ClusterRecord(
        name=name,
        id=registry.check_name(found["id"]),
        kind="remote",
        address="",
        token=found["token"],
        home=str(registry.home()),
        started=found["started"],
        python=sys.executable,
        options=ClusterOptions(**found["options"]),
        scratch=str(logins.folder),
        cpus_per_node=found["cpus_per_node"],
        launch=Launch(ssh, hosts, found["target"], packages=digest),
    )
    cluster.address = f"unix:{tunnel.socket_of(cluster)}"
    try:
        launched.register(cluster, logins)
        _check_tunnel(cluster)
        if len(hosts) > 1:
            with joining.held(cluster):
                joining.join(cluster, hosts[1:], cluster.options, ray_variables(), logins, user)
    except BaseException:
        if found["is_new"]:
            with suppress(IpyrayError):
                launched.stop_hosts(cluster, None, force=True, notebook="")
        launched.end(cluster, {"reason": "it did not start", "normal": True})
        raise
    return cluster, found["is_new"]


def _check_tunnel(cluster: ClusterRecord) -> None:
    """ssh learns only from the first connection that the host will not forward any."""
    assert cluster.launch
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(SILENCE_SECONDS)
        probe.connect(str(tunnel.socket_of(cluster)))
        if probe.recv(1):  # An HTTP/2 server speaks first.
            return
    raise IpyrayError(
        f"the sshd on {cluster.launch.hosts[0].name} does not forward connections, so the gateway "
        "cannot be reached. AllowTcpForwarding and AllowStreamLocalForwarding must be on there, "
        "and your key must not be restricted."
    )
