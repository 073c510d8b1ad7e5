"""The way from this machine to the gateway of a cluster that ipyray started on others.

One process for each cluster keeps it open for every kernel and the panel, and learns of the
cluster's end. It runs `tunnel_process.py`. Any client starts it again, as after a reboot.
"""

import fcntl
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Literal, NamedTuple

from ipyray_runtime import registry
from ipyray_runtime.errors import ClusterLost, ErrorCode, IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.ssh.login import Login, Logins
from ipyray_runtime.ssh.user import User

# The host writes each second, so the link is known to be down long before ssh gives it up.
_SILENCE_SECONDS = 4.0


class TunnelState(NamedTuple):
    problem: str = ""  # empty while it is open
    # Which login was refused last. No other of that kind is tried.
    refused: Literal["", "unattended", "attended"] = ""


def state_of(cluster: ClusterRecord) -> TunnelState:
    try:
        return TunnelState(*json.loads((cluster.folder / "tunnel.json").read_text()))
    except FileNotFoundError:
        return TunnelState()


def set_state(cluster: ClusterRecord, state: TunnelState) -> None:
    """The file's time says when the host was last heard from."""
    file = cluster.folder / "tunnel.json"
    with suppress(OSError):
        if state == state_of(cluster) and file.exists():
            file.touch()
        elif cluster.reloaded():
            registry.write_private(file, json.dumps(state).encode())


def silent_for(cluster: ClusterRecord) -> float:
    try:
        return time.time() - (cluster.folder / "tunnel.json").stat().st_mtime
    except FileNotFoundError:
        return math.inf


def outage(cluster: ClusterRecord) -> str:
    """What to say while the link is down. Empty while it is up, or if the cluster has none."""
    if not (cluster.launch and (host := cluster.launch.hosts[0].name) and cluster.is_running()):
        return ""
    problem = state_of(cluster).problem.partition("\n")[0].partition(". ")[0].rstrip(".")
    if not problem and silent_for(cluster) < _SILENCE_SECONDS:
        return ""
    return f"the ssh link to {host} is down" + (problem and f" ({problem})")


def socket_of(cluster: ClusterRecord) -> Path:
    return Path(cluster.scratch, cluster.id)


def forward(cluster: ClusterRecord, logins: Logins) -> None:
    assert cluster.launch
    if isinstance(login := logins[cluster.launch.hosts[0].name], Login):
        login.forward(socket_of(cluster), cluster.launch.target)
    set_state(cluster, TunnelState())


def keep(cluster: ClusterRecord) -> None:
    """Starts the tunnel's process, unless it runs or the cluster needs none. It never waits."""
    if not (cluster.launch and cluster.is_running()):
        return
    with suppress(OSError), (cluster.folder / "tunnel.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        program = [sys.executable, "-P", "-m", f"{__name__}_process", str(cluster.folder)]
        with (cluster.record_dir / "tunnel.log").open("ab") as log:
            # It inherits the lock. The shell exits, so that it is no child of the kernel.
            subprocess.run(
                ["sh", "-c", '"$@" &', "sh", *program],
                pass_fds=[lock.fileno()],
                env=os.environ | {"IPYRAY_HOME": cluster.home},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,
            )


def attend(cluster: ClusterRecord, user: User) -> None:
    """If the tunnel waits for a password, asks for it. After a refusal of that too, raises."""
    if not (cluster.launch and (state := state_of(cluster)).refused):
        return None
    login = Logins(cluster.scratch)[cluster.launch.hosts[0].name]
    if not isinstance(login, Login) or login.is_open():
        return None
    if state.refused == "unattended":
        try:
            return login.open(user) if user.is_present else None
        except IpyrayError as error:
            if error._code != ErrorCode.LOGIN_REFUSED:
                return set_state(cluster, TunnelState(str(error)))  # for its process to go on
            set_state(cluster, state := TunnelState(str(error), "attended"))
    raise ClusterLost(
        f"the ssh link to cluster `{cluster.name}` is down, and the cluster may well be running: "
        f"{state.problem}\nA refused login is not repeated until `%cluster start {cluster.name}`."
    )
