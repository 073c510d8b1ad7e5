"""Makes several hosts one cluster: finds their addresses, and has each node join the head."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.presence import Presence, hello
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.hosts import reaching
from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.registry import ClusterOptions, ClusterRecord
from ipyray_runtime.registry.launch import Launch, RemoteHost, SshOptions, name_for
from ipyray_runtime.ssh import launched
from ipyray_runtime.ssh.login import Logins
from ipyray_runtime.ssh.user import User


@contextlib.contextmanager
def held(cluster: ClusterRecord) -> Iterator[None]:
    """As by a notebook, against a short idle timeout."""
    greeting = hello(uuid.uuid4().hex, "ipyray start")
    with Client(cluster) as client, contextlib.closing(Presence(client, greeting)):
        yield


def with_addresses(
    hosts: list[RemoteHost], ssh: SshOptions, logins: Logins, user: User
) -> list[RemoteHost]:
    user.status("checking that the hosts reach each other")
    with contextlib.ExitStack() as listeners:

        def listen(host: RemoteHost) -> Any:
            given = {"allow_public": ssh.allow_public, "only": host.address}
            program = logins[host.name].request(host, Launch.program, "listen", given)
            return listeners.enter_context(program).result()

        def reach(host: RemoteHost) -> Any:
            others = {name: it for name, it in listening.items() if name != host.name}
            return logins[host.name].ask(host, Launch.program, "reach", others=others)

        names = [host.name for host in hosts]
        listening = dict(zip(names, logins.on_each(hosts, listen), strict=True))
        seen = dict(zip(names, logins.on_each(hosts, reach), strict=True))
    chosen = reaching.choose(listening, seen)
    return [replace(host, address=chosen[host.name]) for host in hosts]


def join(
    cluster: ClusterRecord,
    hosts: list[RemoteHost],
    options: ClusterOptions,
    variables: dict[str, str],
    logins: Logins,
    user: User,
) -> list[str]:
    """Returns the nodes' names, once the gateway lists them."""
    assert cluster.launch
    user.status(f"{', '.join(host.name for host in hosts)}: joining the head")
    given = launched.ask(cluster, cluster.launch.hosts[0], "invitation")
    given |= {"name": cluster.name, "options": asdict(options), "variables": variables}

    def join_one(host: RemoteHost) -> None:
        place = {"node_name": name_for(host.name), "node_ip": host.address}
        logins[host.name].ask(host, Launch.program, "join", **given, **place)

    logins.on_each(hosts, join_one)
    deadline = time.monotonic() + SILENCE_SECONDS
    with Client(cluster) as client:
        while True:
            alive = {
                it["address"]: it["name"] for it in client.rows("nodes") if it["state"] != "dead"
            }
            if not (late := [host.name for host in hosts if host.address not in alive]):
                return [alive[host.address] for host in hosts]
            if time.monotonic() > deadline:
                raise IpyrayError(f"the node on {late[0]} started, and the head does not list it")
            time.sleep(0.1)
