"""Ray with its own settings and agents, but on loopback and without the dashboard's head.

That head probes cloud metadata addresses. It has no part in how Ray handles a failure.
"""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator

from ipyray_runtime.registry.processes import MARKER, end_processes_of


@contextlib.contextmanager
def stock_environment() -> Iterator[dict[str, str]]:
    """For a process that calls `start_cluster`. Whatever it started is ended afterwards."""
    mark = f"stock-{secrets.token_hex(8)}"
    folder = tempfile.mkdtemp(prefix="stock-", dir="/tmp")
    try:
        yield os.environ | {
            MARKER: mark,
            "SPT_NOENV": "1",
            "RAY_TMPDIR": folder,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
    finally:
        end_processes_of(mark)
        shutil.rmtree(folder, ignore_errors=True)


def start_cluster(worker_cpus: int, resources: dict | None = None, **system_config: object):
    """Makes this process the driver of a head with no CPUs and one worker node."""
    import ray
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    Node.start_api_server = lambda *_, **__: None
    small = {"object_store_memory": 100 * 2**20, "dashboard_agent_listen_port": 0}
    cluster = Cluster(shutdown_at_exit=False)
    cluster.add_node(num_cpus=0, include_dashboard=False, _system_config=system_config, **small)
    worker = cluster.add_node(num_cpus=worker_cpus, resources=resources, **small)
    ray.init(address=cluster.address, log_to_driver=False)
    return cluster, worker
