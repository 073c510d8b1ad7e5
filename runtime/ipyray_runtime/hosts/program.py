"""What the notebook's machine runs on a host: `python -m ipyray_runtime.hosts.program VERB`."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ipyray_runtime import registry
from ipyray_runtime.cluster import logs as log_files
from ipyray_runtime.cluster.shutdown import shut_down
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.hosts import reaching, serving
from ipyray_runtime.record.files import JOURNALS, EventFile, to_dict
from ipyray_runtime.registry import ClusterOptions, ClusterRecord

_EVENTS_SENT = 1000  # of each journal
_LOG_LINES = 200


def start(name: str, options: dict[str, Any], address: str, variables: dict[str, str]) -> object:
    """The head, or the one that runs already. Without an `address` it listens on loopback."""
    from ipyray_runtime.cluster import control

    os.environ.update(variables)
    record, started = control.start(name, ClusterOptions(**options), for_ssh=True, node_ip=address)
    target = record.listener.address.partition("unix:")[2] if record.listener else ""
    if not target or record.node_ip != address:
        raise IpyrayError(
            f"another cluster named `{name}` is running there. Choose a name with --name, or end "
            f"that one there with `{sys.executable} -m ipyray stop {name}`."
        )
    return {
        "is_new": started,
        "id": record.id,
        "token": record.token,
        "target": target,
        "started": record.started,
        "options": asdict(record.options),
        "cpus_per_node": record.cpus_per_node,
    }


def check_workdir(path: str) -> None:
    from ipyray_runtime.process_state.workdir import Workdir

    Workdir(path).root()


def invitation(name: str) -> object:
    """What `join` needs of the head."""
    if not (record := registry.find(name)):
        raise IpyrayError(f"cluster `{name}` has ended")
    return {"ray_address": record.ray_address, "ray_token": record.ray_token_file.read_text()}


def join(name: str, options: dict[str, Any], variables: dict[str, str], **place: str) -> None:
    from ipyray_runtime.cluster import control

    os.environ.update(variables)
    control.join(name, ClusterOptions(**options), **place)


def leave(name: str, head: str) -> None:
    record = registry.find(name)
    if record and record.kind == "node" and record.ray_address.startswith(f"{head}:"):
        shut_down(record, "it was stopped on request", normal=True)


def stop(name: str, cluster: str, force: bool, notebook: str) -> object:
    from ipyray_runtime.cluster import control

    if (record := registry.find(name)) and record.id == cluster:
        control.stop(record, force=force, notebook=notebook, even_if_served=True)
    return ending(name, cluster)


def look(name: str, cluster: str) -> object:
    """How the cluster ended, or None while it runs."""
    if (record := registry.find(name)) and record.id == cluster:
        if record.is_running():
            return None
        with registry.one_at_a_time(name):
            shut_down(record, "all its processes ended, as when their machine is restarted")
    return ending(name, cluster)


def watch(name: str, cluster: str) -> object:
    while not (ended := look(name, cluster)):
        serving.say(status="running")
        # Often, so that this process too has gone when `stop` returns.
        record, until = registry.find(name), time.monotonic() + 1
        while record and record.is_running() and time.monotonic() < until:
            time.sleep(0.05)
    return ended


def logs(name: str, lines: int) -> str:
    return log_files.tail(registry.find(name), "", lines) or f"`{name}` has ended."


def ending(name: str, cluster: str) -> dict[str, Any]:
    """As `ssh.launched.end` takes it."""
    record = ClusterRecord(name, cluster, "local", "", "", str(registry.home()), 0.0)
    reason = record.end_reason_file
    journals = [list(EventFile(record.record_dir, journal)) for journal in JOURNALS]
    return {
        "reason": reason.read_text() if reason.exists() else "its host has no record of it",
        "normal": record.normal_end_file.exists(),
        "events": [to_dict(event) for journal in journals for event in journal[-_EVENTS_SENT:]],
        "logs": log_files.tail(record, "", _LOG_LINES),
    }


def main(*verbs: Callable[..., object]) -> None:
    verb = {verb.__name__: verb for verb in verbs}[sys.argv[1]]
    request = serving.read_request()
    serving.serve(lambda: verb(**request), IpyrayError, stay=verb is reaching.listen)


if __name__ == "__main__":
    main(
        start,
        check_workdir,
        invitation,
        join,
        leave,
        stop,
        look,
        watch,
        logs,
        reaching.listen,
        reaching.reach,
    )
