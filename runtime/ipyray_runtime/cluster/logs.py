"""The ends of a cluster's log files on this machine."""

import collections
from pathlib import Path

from ipyray_runtime.cluster.registry import ClusterRecord, LocalNode


def tail_of_cluster(cluster: ClusterRecord, lines: int) -> str:
    own = [cluster.record_dir / "keeper.log", cluster.record_dir / "gateway.log"]
    return _tails([*own, cluster.ray_logs / "gcs_server.err", cluster.ray_logs / "gcs_server.out"], lines)


def tail_of_node(node: LocalNode, lines: int) -> str:
    return _tails([Path(node.log), Path(node.log).with_suffix(".err")], lines)


def _tails(files: list[Path], lines: int) -> str:
    sections = []
    for file in files:
        if file.exists() and file.stat().st_size:
            with file.open(errors="replace") as text:
                sections.append(f"==> {file} <==\n{''.join(collections.deque(text, lines))}")
    return "\n".join(sections) or "The logs are empty.\n"
