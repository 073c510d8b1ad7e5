"""The ends of a cluster's log files."""

import collections
from collections.abc import Iterable
from pathlib import Path

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.registry import ClusterRecord, all_clusters
from ipyray_runtime.ssh import launched


def tail(cluster: ClusterRecord | None, name: str, lines: int) -> str | None:
    """Of the cluster's own processes or of a local node; None if `name` is neither."""
    if cluster and cluster.launch and name in ("", cluster.name, "gateway"):
        if not cluster.is_running():
            return _tails([cluster.record_dir / it for it in ("gateway.log", "tunnel.log")], lines)
        try:
            return str(launched.ask(cluster, cluster.launch.hosts[0], "logs", lines=lines))
        except IpyrayError as error:
            here = _tails([cluster.record_dir / "tunnel.log"], lines)
            return f"{here}\nThe head's logs cannot be read: {error}"
    if cluster is None or cluster.kind == "remote":
        return None
    cluster = cluster.reloaded() or cluster
    if name in ("", cluster.name, "gateway"):
        own = [cluster.record_dir / "supervisor.log", cluster.record_dir / "gateway.log"]
        gcs = [cluster.ray_logs / "gcs_server.out", cluster.ray_logs / "gcs_server.err"]
        return _tails([*gcs, *own], lines)
    for node in cluster.nodes:
        if name == node.name or (len(name) >= 6 and node.id.startswith(name)):
            return _tails([Path(node.log), Path(node.log).with_suffix(".err")], lines)
    return None


def tail_by_name(chosen: ClusterRecord | None, name: str, lines: int) -> str | None:
    """As `tail`, where `name` may also be another cluster's."""
    named = next((cluster for cluster in all_clusters() if cluster.name == name), None)
    return tail(named or chosen, name, lines)


def last(lines: Iterable[str], count: int) -> str:
    """Without the pages of statistics that a raylet writes every minute."""
    telling = (line for line in lines if "[state-dump]" not in line and line.strip())
    return "".join(collections.deque(telling, count))


def _tails(files: list[Path], lines: int) -> str:
    sections = []
    for file in files:
        if file.exists() and file.stat().st_size:
            with file.open(errors="replace") as text:
                sections.append(f"==> {file} <==\n{last(text, lines)}")
    return "\n".join(sections) or "The logs are empty.\n"
