"""Starting Ray's nodes on this machine, without the parts that are slow or call outside.

`ray.init()` and `ray start` always run the dashboard's head, which probes cloud metadata
addresses, and an agent on each node, for which the raylet waits for seconds. Only a node that joins
another machine's head gets the agent, since the gateway has no other way to look at it.
"""

import os
import re
import subprocess
from collections.abc import Container
from pathlib import Path
from typing import Any
from unittest import mock

from ray import _raylet
from ray._private import accelerators, node, parameter, ray_constants, services

from ipyray_runtime.engine import private_setup_worker
from ipyray_runtime.log import suppress
from ipyray_runtime.registry import ClusterOptions, limits, node_memory

_SYSTEM_CONFIG = {
    # Each kernel has workers of its own, so Ray's general ones would never be used.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "worker_niceness": 0,
    # Both report to the agent or the dashboard.
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    # Ray frees once a second, and meanwhile each new value takes new pages, which are slow.
    "free_objects_period_milliseconds": 50,
    # A killed node is noticed in about 4 s and a frozen one in 12. A false death is for ever.
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 4,
}
_AGENT_PORTS = (
    _raylet.METRICS_AGENT_PORT_NAME,
    _raylet.METRICS_EXPORT_PORT_NAME,
    _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
)
_DRIVER_LOG = re.compile(r"python-core-driver-\w+_(?P<pid>\d+)\.log")
_AGENT_FLAG = "--dashboard_agent_command="
# The raylet insists on a command, and adds arguments to it.
_NO_AGENT = _AGENT_FLAG + 'sh -c "exec sleep 2000000000"'


class _QuietNode(node.Node):  # type: ignore[misc]
    raylet_log: Path
    has_agent = False

    def start_api_server(self, **_: object) -> None:
        pass

    def start_raylet(self, *args: Any, **kwargs: Any) -> None:
        # The raylet waits for these files; -1 says that there is no such port.
        for port in () if self.has_agent else _AGENT_PORTS:
            _raylet.persist_port(self.get_session_dir_path(), self.node_id, port, -1)
        start_process = services.start_ray_process

        def start_without_agent(command: list[str], *args: Any, **kwargs: Any) -> Any:
            logs = [word for word in command if word.startswith("--stdout_filepath=")]
            self.raylet_log = Path(logs[0].partition("=")[2])
            if not self.has_agent:
                command = [_NO_AGENT if it.startswith(_AGENT_FLAG) else it for it in command]
            return start_process(command, *args, **kwargs)

        with mock.patch.object(services, "start_ray_process", start_without_agent):
            super().start_raylet(*args, **kwargs)

    def process(self, role: str) -> "subprocess.Popen[bytes]":
        process: subprocess.Popen[bytes] = self.all_processes[role][0].process
        return process


class _JoiningNode(_QuietNode):
    has_agent = True


class LocalRay:
    """Ray's nodes as children of this process. The first is the head, unless `head` is given."""

    def __init__(
        self, scratch: Path, spill: Path, options: ClusterOptions, ip: str = "", head: str = ""
    ) -> None:
        self._scratch, self._ip, self._head = scratch, ip, head
        # Ray puts this path into URLs unquoted, where a `#` or `?` would end it.
        self._spill = scratch / "spill"
        spill.mkdir(parents=True, exist_ok=True)
        self._spill.symlink_to(spill)
        self._sharers = options.nodes or 1
        self._shared_memory, self._stores = limits.free_shared_memory(), 0
        self._nodes: list[_QuietNode] = []
        self._logs_changed = 0
        self._free_gpus = _gpus_here()

    @property
    def address(self) -> str:
        return self._head or str(self._nodes[0].gcs_address)

    @property
    def gcs(self) -> "subprocess.Popen[bytes]":
        return self._nodes[0].process(ray_constants.PROCESS_TYPE_GCS_SERVER)

    def cpus_for(self, options: ClusterOptions) -> int:
        return max(1, limits.cpus() // self._sharers) if options.cpus is None else options.cpus

    def add_node(
        self, name: str, options: ClusterOptions
    ) -> "tuple[str, subprocess.Popen[bytes], Path]":
        """Start a node; return its id, its raylet and the raylet's log."""
        is_first = not self._nodes
        is_head = is_first and not self._head
        cpus = self.cpus_for(options)
        sharers = self._sharers if is_first else max(self._sharers, 2)
        memory = node_memory.divide(
            options, limits.memory().available, self._shared_memory, sharers, self._stores
        )
        gpus = self._take_gpus(options.gpus)
        settings = parameter.RayParams(
            node_name=name,
            node_ip_address=self._ip or None,
            gcs_address=None if is_head else self.address,
            num_cpus=cpus,
            # Left to itself, each node would claim all of the machine's GPUs.
            num_gpus=len(gpus) or (options.gpus if is_first else options.gpus or 0),
            memory=memory.for_work,
            resources=dict(options.resources or {}),
            object_store_memory=memory.store,
            plasma_directory=str(self._scratch) if memory.store_on_disk else None,
            object_spilling_directory=str(self._spill),
            temp_dir=str(self._scratch),
            min_worker_port=0,
            max_worker_port=0,
            setup_worker_path=private_setup_worker.__file__,
            no_monitor=True,
            include_log_monitor=False,
            _system_config=_system_config(cpus) if is_head else None,
        )
        kind = _JoiningNode if self._head else _QuietNode
        # Ray numbers a node's GPUs among those that its raylet sees.
        with mock.patch.dict(os.environ, {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}):
            started = kind(settings, head=is_head, shutdown_at_exit=False, spawn_reaper=True)
        self._nodes.append(started)
        self._stores += memory.store
        return (
            started.node_id,
            started.process(ray_constants.PROCESS_TYPE_RAYLET),
            started.raylet_log,
        )

    def _take_gpus(self, wanted: int | None) -> list[str]:
        """GPUs for the next node alone. None, if there are too few or one node is to have all."""
        free, waiting = self._free_gpus, max(1, self._sharers - len(self._nodes))
        count = -(-len(free) // waiting) if wanted is None else wanted
        if len(free) < (wanted or 1) * waiting:
            self._free_gpus = []
            return []
        if wanted is None and len(self._nodes) >= self._sharers:
            return []
        self._free_gpus = free[count:]
        return free[:count] if self._nodes or self._sharers > 1 else []

    def forward_prints_if_wanted(self, gateways: Container[int]) -> None:
        """Ray's log monitor polls all day, and only a `ray.init()` of the user's own needs it."""
        head = self._nodes[0]
        if ray_constants.PROCESS_TYPE_LOG_MONITOR in head.all_processes:
            return
        logs = Path(head.get_logs_dir_path())
        with suppress(OSError):
            if self._logs_changed != (changed := logs.stat().st_mtime_ns):
                self._logs_changed = changed
                drivers = filter(None, map(_DRIVER_LOG.fullmatch, os.listdir(logs)))  # noqa: PTH208
                if any(int(driver["pid"]) not in gateways for driver in drivers):
                    head.start_log_monitor()


def _gpus_here() -> list[str]:
    manager = accelerators.NvidiaGPUAcceleratorManager
    count = manager.get_current_node_num_accelerators()
    visible = manager.get_current_process_visible_accelerator_ids()
    return list(map(str, range(count) if visible is None else visible[:count]))


def _system_config(cpus: int) -> dict[str, object]:
    # Ray ends idle workers beyond this number, and two notebooks should both stay warm.
    config = {**_SYSTEM_CONFIG, "num_workers_soft_limit": 2 * cpus + 2}
    return {key: value for key, value in config.items() if f"RAY_{key}" not in os.environ}
