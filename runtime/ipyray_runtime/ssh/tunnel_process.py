"""The process that keeps one cluster's tunnel open. It is never attended."""

import logging
import math
import sys
import time
from pathlib import Path
from typing import Any

from ipyray_runtime import log, registry
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.ssh import launched, tunnel
from ipyray_runtime.ssh.login import Login, Logins, listens
from ipyray_runtime.ssh.shell import Shell
from ipyray_runtime.ssh.tunnel import TunnelState

# Then it ends, and a client that is still there starts the next.
TRYING_SECONDS = 600.0
_LONGEST_PAUSE_SECONDS = 5.0
# ipyray's own connection ends sooner by itself. The user's shared one may never.
_SILENCE_SECONDS = 30.0
_HUNG_SECONDS = 15.0


def run(cluster: ClusterRecord) -> None:
    logins, last_open = Logins(cluster.scratch), time.monotonic()
    while (latest := cluster.reloaded()) and time.monotonic() - last_open < TRYING_SECONDS:
        assert latest.launch
        login = logins[host := latest.launch.hosts[0].name]
        if isinstance(login, Login) and tunnel.state_of(latest).refused and not login.is_open():
            time.sleep(0.2)
            continue
        try:
            logins.open(host)
            try:
                ending = _watch(latest, logins)
            finally:
                last_open = time.monotonic()
        except IpyrayError as error:
            if latest.reloaded():
                _note_failure(latest, login, error)
                pause = 0.5 + (time.monotonic() - last_open) / 4 if error._code else math.inf
                time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        else:
            with registry.one_at_a_time(cluster.name):
                if latest := cluster.reloaded():  # or else `stop` has seen to it
                    launched.end(latest, ending)


def _note_failure(cluster: ClusterRecord, login: Shell, error: IpyrayError) -> None:
    is_silent = error._code == ErrorCode.LINK_DOWN and tunnel.silent_for(cluster) > _HUNG_SECONDS
    if isinstance(login, Login) and is_silent:
        login.close(hung=True)
        tunnel.socket_of(cluster).unlink(missing_ok=True)
    state = TunnelState(str(error), "unattended" if error._code == ErrorCode.LOGIN_REFUSED else "")
    if state != tunnel.state_of(cluster):
        log.logger.warning("%s", error)
    tunnel.set_state(cluster, state)


def _watch(cluster: ClusterRecord, logins: Logins) -> Any:
    """Returns when the cluster has ended."""
    assert cluster.launch
    head = cluster.launch.hosts[0]
    if not listens(tunnel.socket_of(cluster)):
        tunnel.forward(cluster, logins)
    given = {"name": cluster.name, "cluster": cluster.id}
    with logins[head.name].request(head, cluster.launch.program, "watch", given) as program:
        return program.result(lambda _: tunnel.set_state(cluster, TunnelState()), _SILENCE_SECONDS)


if __name__ == "__main__":
    log.send_to(logging.StreamHandler())
    if record := registry.read(Path(sys.argv[1])):
        run(record)
