"""What an autoscaler may add. Ray does not publish it, so it is read from the head's files."""

from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray
import yaml

from ipyray_runtime.log import suppress


class Growth(NamedTuple):
    shapes: list[dict[str, float]]
    open_ended: bool = False  # there is an autoscaler, and its shapes are not known here


def find_growth(address: str) -> Growth:
    flags = _monitor_flags(address)
    if flags is not None:
        if "--autoscaling-config" not in flags:
            return Growth([])
        with suppress(OSError):
            config = Path(flags["--autoscaling-config"]).expanduser().read_text()
            return Growth(shapes_in(yaml.safe_load(config)))
    # KubeRay's autoscaler is in another container. Whatever launches nodes gives them a type.
    client = ray._private.worker.global_worker.gcs_client
    nodes = client.get_all_node_info(timeout=5).values()
    return Growth([], flags is not None or any(node.node_type_name for node in nodes))


def shapes_in(config: dict[str, Any]) -> list[dict[str, float]]:
    most = config.get("max_workers", 1)
    return [
        {name: float(amount) for name, amount in kind.get("resources", {}).items()}
        for name, kind in config.get("available_node_types", {}).items()
        if most and kind.get("max_workers", 0 if name == config.get("head_node_type") else most)
    ]


def _monitor_flags(address: str) -> dict[str, str] | None:
    """Of the process in which a head runs its autoscaler, if that is on this machine."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if any("autoscaler" in word and word.endswith("/monitor.py") for word in words):
            flags = dict(word.split("=", 1) for word in words if "=" in word)
            if flags.get("--gcs-address") == address:
                return flags
    return None
