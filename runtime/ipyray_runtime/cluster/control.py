"""Starting, rejoining and stopping clusters, for kernels, the panel and the command line."""

import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import psutil

from ipyray_runtime import registry
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.cluster import tokens
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol.clock import AwakeClock
from ipyray_runtime.registry import ClusterOptions, ClusterRecord, Listener, sharing
from ipyray_runtime.registry.processes import MARKER
from ipyray_runtime.ssh import launched
from ipyray_runtime.ssh.user import NOBODY, User

START_SECONDS = 120


def connect(name: str) -> Client:
    """A client of a running cluster."""
    record = registry.find(name)
    if record is None or not record.is_running():
        raise ClusterLost(f"no cluster named `{name}` is running")
    return Client(record)


def start(
    name: str,
    options: ClusterOptions,
    *,
    ray_address: str = "",
    ray_identity: str = "",
    listener: Listener | None = None,
    token: str = "",
    python: str = sys.executable,
    for_ssh: bool = False,
    node_ip: str = "",
) -> tuple[ClusterRecord, bool]:
    """Return the running cluster of this name, and whether it had to be started.

    With `ray_address`, only a gateway is started, beside that Ray cluster. With `for_ssh`, it also
    listens on a Unix socket for a tunnel. With `node_ip`, other machines can `join` it there.
    """
    with registry.one_at_a_time(name):
        if record := registry.find(name):
            if record.kind == "node" and record.is_running():
                raise IpyrayError(f"this machine is a node of another cluster named `{name}`")
            if record.is_running() if record.launch else _revive(record):
                return record.reloaded() or record, False
            if record.kind in ("attached", "remote") and not ray_address:
                raise _not_ours(record)
            shut_down(record, "it was lost, and a new cluster took its name")
        record = _new_record(name, "attached" if ray_address else "local", options)
        record.token, record.python = token or secrets.token_urlsafe(32), python
        record.ray_address, record.ray_identity = ray_address, ray_identity
        record.listener = Listener(f"unix:{record.scratch}/tunnel") if for_ssh else listener
        record.node_ip = node_ip
        return _launch(record, "" if ray_address else secrets.token_hex(32)), True


def join(
    name: str,
    options: ClusterOptions,
    *,
    node_name: str,
    node_ip: str,
    ray_address: str,
    ray_token: str,
) -> ClusterRecord:
    """Make this machine a node of the head at `ray_address`. The node ends when that does."""
    with registry.one_at_a_time(name):
        if (old := registry.find(name)) and old.is_running():
            if old.kind != "node":
                raise IpyrayError(f"this machine runs the head of a cluster named `{name}`")
            if old.ray_address == ray_address:
                return old
            raise IpyrayError(f"this machine is a node of another cluster named `{name}`")
        if old:
            shut_down(old, "it was lost, and a new node took its name")
        record = _new_record(name, "node", options)
        record.node_name, record.node_ip, record.ray_address = node_name, node_ip, ray_address
        return _launch(record, ray_token)


def _new_record(
    name: str, kind: Literal["local", "attached", "node"], options: ClusterOptions
) -> ClusterRecord:
    scratch = sharing.new_socket_folder()
    return ClusterRecord(
        name=name,
        id=secrets.token_hex(8),
        kind=kind,
        address=f"unix:{scratch}/gateway",
        token="",
        home=str(registry.home()),
        started=time.time(),
        python=sys.executable,
        options=options,
        scratch=scratch,
        local_disk=sharing.new_spill_folder() if sharing.is_shared(registry.home()) else "",
    )


def stop(
    record: ClusterRecord,
    *,
    force: bool = False,
    notebook: str = "",
    even_if_served: bool = False,
    before: Callable[[], None] = lambda: None,
    user: User = NOBODY,
) -> None:
    """Stop what ipyray started for a cluster. Without `force`, spare other notebooks' work.

    `before` is called once it is certain that the cluster will stop. `user` may be asked to log in.
    """
    if record.launch:
        launched.stop(record, user, force=force, notebook=notebook)
        before()
        return
    if record.listener and record.is_running() and not (force or even_if_served):
        raise IpyrayError(
            f"`ipyray serve` offers `{record.name}` to other notebooks at "
            f"{record.listener.address}. `%cluster detach` leaves it; a stop ends it for everyone."
        )._with_code(ErrorCode.OTHERS_HAVE_WORK)
    with registry.one_at_a_time(record.name):
        frozen = any(process.is_frozen() for process in record.processes.values())
        if record.kind in ("local", "attached") and record.is_running() and not frozen:
            with suppress(ClusterLost), Client(record) as client:
                client.act(actions.prepare_stop(force=force, notebook=notebook))
        before()
        shut_down(record.reloaded() or record, "it was stopped on request", normal=True)


def _not_ours(record: ClusterRecord) -> ClusterLost:
    """Work that was meant for a team's cluster must not run on this machine instead."""
    address = f"ipyray://{record.address}" if record.kind == "remote" else record.ray_address
    return ClusterLost(
        f"`{record.name}` is the cluster that was attached at {address}, and it does not answer. "
        f"Attach again when it is back; `%cluster stop {record.name}` forgets it, and frees the "
        "name for a local cluster."
    )


def answers(record: ClusterRecord) -> bool:
    with suppress(ClusterLost), Client(record) as client:
        client.act(actions.ping())
        return True
    return False


def _revive(record: ClusterRecord) -> bool:
    """Whether the cluster answers, if need be through a new gateway."""
    if not record.is_running():
        return False
    if answers(record):
        return True
    latest = record.reloaded()
    if not latest or not latest.gateway or not latest.supervisor or latest.supervisor.is_frozen():
        return False
    if latest.gcs and latest.gcs.is_frozen():
        return False
    latest.gateway.signal(signal.SIGKILL)  # the supervisor starts the next
    return answers(latest)


def _launch(record: ClusterRecord, ray_token: str) -> ClusterRecord:
    try:
        if ray_token:
            registry.write_private(record.ray_token_file, ray_token.encode())
        return _await_supervisor(record)
    except BaseException:
        shut_down(record.reloaded() or record, "it did not start", normal=True)
        raise


def _await_supervisor(record: ClusterRecord) -> ClusterRecord:
    record.open_record_dir()
    record.save()
    log = record.record_dir / "supervisor.log"
    with log.open("ab") as output:
        # The supervisor forks and this parent exits, so the cluster is no child of the kernel.
        subprocess.run(
            [_plain_python(record), "-m", "ipyray_runtime.cluster.supervisor", str(record.folder)],
            env=_environment(record),
            cwd=record.scratch,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            timeout=START_SECONDS,
        )
    clock = AwakeClock()
    deadline = clock() + START_SECONDS
    while (latest := record.reloaded()) and latest.is_running():
        if latest.nodes if record.kind == "node" else Path(record.scratch, "gateway").exists():
            return latest
        if clock() > deadline:
            raise IpyrayError(f"`{record.name}` did not start in {START_SECONDS} s; see {log}")
        time.sleep(0.01)
    failure = record.end_reason_file
    cause = failure.read_text() if failure.exists() else log.read_text(errors="replace")[-2000:]
    raise IpyrayError(f"cluster `{record.name}` did not start: {cause.strip()}")


def _plain_python(record: ClusterRecord) -> str:
    """Ray gives its Python's path to a shell unquoted, so one with spaces gets a link."""
    python = Path(record.python)
    if shlex.quote(record.python) == record.python or python.parent.name != "bin":
        return record.python
    (link := Path(record.scratch, "environment")).symlink_to(python.parent.parent)
    return str(link / "bin" / python.name)


def _environment(record: ClusterRecord) -> dict[str, str]:
    # Variables that this kernel set itself travel with its cells, and must not reach the
    # cells of other kernels. Those that configure a cluster are the exception.
    environment = {
        key: value
        for key, value in psutil.Process().environ().items()
        if not key.startswith("JPY_")
    }
    environment |= {
        key: value for key, value in os.environ.items() if key.startswith(("RAY_", "CUDA_"))
    }
    environment.pop("RAY_ADDRESS", None)
    environment.pop(tokens.VARIABLE, None)
    environment |= {
        MARKER: record.id,
        "IPYRAY_HOME": record.home,
        "SPT_NOENV": "1",  # or Ray's process titles would overwrite the marker
        "RAY_USAGE_STATS_ENABLED": "0",
        # Or, below a `uv run`, Ray uploads its directory and starts each worker through uv.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    for interface, addresses in psutil.net_if_addrs().items() if record.node_ip else ():
        if any(it.family == socket.AF_INET and it.address == record.node_ip for it in addresses):
            # Gloo would listen on the address of the host's name, which is often 127.0.1.1.
            environment.setdefault("GLOO_SOCKET_IFNAME", interface)
    return environment | ray_access(record)


def ray_access(record: ClusterRecord) -> dict[str, str]:
    """The variables with which a process of this machine may join the cluster's Ray."""
    # By default Ray refuses even another patch release.
    access = {"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"}
    if record.kind == "attached":
        return access
    return access | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(record.ray_token_file),
        # Despite its name, 0 binds every listener to loopback.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1" if record.node_ip else "0",
    }
