"""A supervisor's work on a machine that joins another's head: one node, and no gateway."""

import socket
import time
from pathlib import Path

from ipyray_runtime.log import ignored
from ipyray_runtime.registry import ClusterRecord, LocalNode
from ipyray_runtime.registry.processes import ProcessId

_LOOK_SECONDS = 1.0


def run_node(record: ClusterRecord) -> str:
    """Returns why the node has ended."""
    from ipyray_runtime.engine.private_nodes import LocalRay

    place = Path(record.scratch), record.disk / "spill"
    ray = LocalRay(*place, record.options, record.node_ip, head=record.ray_address)
    node_id, raylet, log = ray.add_node(record.node_name, record.options)
    record.nodes.append(LocalNode(record.node_name, node_id, ProcessId.of(raylet.pid), str(log)))
    record.save()
    while raylet.poll() is None:
        if _has_ended(record.ray_address):
            return "its head has ended"
        time.sleep(_LOOK_SECONDS)
    return f"its raylet ended with {raylet.returncode}"


def _has_ended(head: str) -> bool:
    """A raylet waits a minute for its head, which is right only when the head is silent."""
    host, _, port = head.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _LOOK_SECONDS).close()
    except ConnectionRefusedError:
        return True
    except OSError:
        ignored()
    return False
