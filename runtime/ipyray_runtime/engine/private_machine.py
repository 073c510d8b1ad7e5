"""A node's usage, and a direct look at a node whose raylet runs on the gateway's own machine."""

import asyncio
import functools
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from ray._common.utils import get_system_memory
from ray._private.thirdparty import pynvml
from ray._private.utils import get_used_memory

from ipyray_runtime.log import suppress
from ipyray_runtime.record.events import Frame
from ipyray_runtime.record.facts import NoAnswer, NodeFacts
from ipyray_runtime.record.logs import last_lines, read_tail, spied_stacks
from ipyray_runtime.record.probe_log import may_fail
from ipyray_runtime.registry import limits

READ_BYTES = 2**20
_SPY_SECONDS = 5
_MIB = 2**20


class ProcessUse(NamedTuple):
    memory: int
    open_files: int | None
    open_files_limit: int | None


class GpuUse(NamedTuple):
    model: str
    percent: float | None
    memory_used: int
    memory_total: int
    processes: dict[int, int]  # their memory on it, by pid


class Usage(NamedTuple):
    """A field that `events.Sample` has too goes into the samples."""

    cpu_percent: float | None
    gpu_percent: float | None
    memory_used: int
    memory_total: int
    raylet_pid: int
    raylet_cpu_percent: float | None
    processes: dict[int, ProcessUse]  # the raylet and its workers, by pid
    devices: dict[str, GpuUse]  # by the names that CUDA_VISIBLE_DEVICES has for them


def reported_usage(report: dict[str, Any]) -> Usage:
    """From the report of Ray's agent on another machine."""
    total, _available, _percent, used = report["mem"]
    raylet = report["raylet"] or {}
    devices = {str(gpu["index"]): _reported_gpu(gpu) for gpu in report["gpus"]}
    return Usage(
        cpu_percent=report["cpu"],
        gpu_percent=_mean_use(devices),
        devices=devices,
        memory_used=int(used),
        memory_total=int(total),
        raylet_pid=raylet.get("pid", 0),
        raylet_cpu_percent=raylet.get("cpuPercent"),
        processes={
            process["pid"]: ProcessUse(int(process["memoryInfo"]["rss"]), process["numFds"], None)
            for process in (*report["workers"], raylet)
            if process.get("memoryInfo")
        },
    )


def _reported_gpu(gpu: dict[str, Any]) -> GpuUse:
    percent, processes = gpu.get("utilizationGpu"), gpu.get("processesPids") or []
    return GpuUse(
        gpu["name"],
        None if percent is None or percent < 0 else percent,
        gpu["memoryUsed"] * _MIB,
        gpu["memoryTotal"] * _MIB,
        {process["pid"]: process["gpuMemoryUsage"] * _MIB for process in processes},
    )


class LocalMachine:
    """A node's processes and logs. Its coroutines raise `NoAnswer`."""

    def __init__(self, raylet: psutil.Process, flags: dict[str, str], gpus: int) -> None:
        self._raylet = raylet
        self._logs = Path(flags["session_dir"], "logs")
        self._raylet_logs = [Path(flags[f"{name}_filepath"]) for name in ("stderr", "stdout")]
        self._gpus = list(map(str, range(gpus)))
        self._cpu_times = psutil.cpu_times()
        self.memory_threshold: float | None = None  # Ray's, if the raylet's environment sets it
        with suppress(psutil.Error, ValueError):
            if visible := raylet.environ().get("CUDA_VISIBLE_DEVICES"):
                self._gpus = visible.split(",")[:gpus]
            if threshold := raylet.environ().get("RAY_memory_usage_threshold"):
                self.memory_threshold = float(threshold)

    @classmethod
    def find(cls, node: NodeFacts) -> "LocalMachine | None":
        """Blocks while it goes through the machine's processes."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, KeyError):
                if process.name() == "raylet":
                    words = (word[2:].partition("=") for word in process.cmdline())
                    flags = {name: value for name, _, value in words}
                    if flags["node_id"] == node.id:
                        gpus = int(node.resources.get("GPU", 0))
                        return cls(psutil.Process(process.pid), flags, gpus)
        return None

    async def usage(self, pids: list[int]) -> Usage:
        return await asyncio.to_thread(self._usage, pids)

    async def read(self, name: str, offset: int) -> bytes:
        """A log, from `offset` on; nothing if there is no such file."""
        if not (self._logs / name).exists():
            return b""
        with (self._logs / name).open("rb") as log:
            log.seek(offset)
            return log.read(READ_BYTES)

    async def tail(self, pattern: str) -> str:
        """The end of the logs whose names match."""

        def read() -> str:
            return "\n".join(read_tail(log) for log in sorted(self._logs.glob(pattern)))

        try:
            return await asyncio.to_thread(read)
        except OSError as error:
            raise NoAnswer(str(error)) from None

    async def raylet_log(self) -> tuple[str, tuple[str, ...]]:
        """A name, and the last lines."""
        for log in self._raylet_logs:
            with suppress(OSError):
                if lines := last_lines(read_tail(log), pid=self._raylet.pid):
                    return log.name, lines
        raise NoAnswer("the raylet's logs are empty or gone")

    async def stacks(self, pid: int) -> list[tuple[Frame, ...]]:
        spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
        # Without pausing it: a py-spy that was ended halfway would leave the worker stopped.
        command = [spy, "dump", "--nonblocking", "--full-filenames", "--pid", str(pid)]
        run = functools.partial(subprocess.run, capture_output=True, text=True, errors="replace")
        try:
            done = await asyncio.to_thread(run, command, timeout=_SPY_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoAnswer(f"py-spy failed: {error}") from None
        if done.returncode:
            raise NoAnswer("py-spy: " + done.stderr.strip().partition("\n")[0][:200])
        return spied_stacks(done.stdout)

    def raylet_state(self) -> str:
        """One of "running", "stopped" and "gone". An agent cannot tell, and gives nothing."""
        with may_fail("looking at a raylet", psutil.Error):
            status = self._raylet.status()
            if self._raylet.is_running() and status != psutil.STATUS_ZOMBIE:
                frozen = status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
                return "stopped" if frozen else "running"
        return "gone"

    def process(self, pid: int) -> ProcessUse | None:
        with may_fail("measuring a process", psutil.Error):
            process = psutil.Process(pid)
            limit = process.rlimit(psutil.RLIMIT_NOFILE)[0] if psutil.LINUX else None
            return ProcessUse(process.memory_info().rss, process.num_fds(), limit)
        return None

    def _usage(self, pids: list[int]) -> Usage:
        try:
            raylet_cpu = self._raylet.cpu_percent()
        except psutil.Error:
            raise NoAnswer("the raylet has gone") from None
        found = {pid: self.process(pid) for pid in (self._raylet.pid, *pids)}
        devices = {gpu: use for gpu in self._gpus if (use := measure_gpu(gpu))}
        # As Ray's memory monitor counts them, unless a cgroup that it misses is smaller.
        used, total = get_used_memory(), get_system_memory()
        if (own := limits.memory()).total < total:
            used, total = own.total - own.available, own.total
        return Usage(
            cpu_percent=self._cpu_percent(),
            gpu_percent=_mean_use(devices),
            devices=devices,
            memory_used=used,
            memory_total=total,
            raylet_pid=self._raylet.pid,
            raylet_cpu_percent=raylet_cpu,
            processes={pid: use for pid, use in found.items() if use},
        )

    def _cpu_percent(self) -> float | None:
        # psutil.cpu_percent() remembers its last call for each thread, and ours vary.
        earlier, now = self._cpu_times, psutil.cpu_times()
        total = sum(now) - sum(earlier)
        if total < 0.2:
            return None
        self._cpu_times = now
        idle = now.idle - earlier.idle + getattr(now, "iowait", 0) - getattr(earlier, "iowait", 0)
        return round(max(0.0, 100 * (1 - idle / total)), 1)


@functools.cache
def _gpu_handle(gpu: str) -> object | None:
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        by_index, by_uuid = pynvml.nvmlDeviceGetHandleByIndex, pynvml.nvmlDeviceGetHandleByUUID
        handle: object = by_index(int(gpu)) if gpu.isdecimal() else by_uuid(gpu)
        return handle
    return None


def measure_gpu(gpu: str) -> GpuUse | None:
    if (handle := _gpu_handle(gpu)) is None:
        return None
    percent, processes = None, {}
    # A MIG device has no figure for its use, and a container may not list processes.
    with may_fail("measuring a GPU's use", pynvml.NVMLError):
        percent = float(pynvml.nvmlDeviceGetUtilizationRates(handle).gpu)
    with may_fail("listing a GPU's processes", pynvml.NVMLError):
        running = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        processes = {process.pid: process.usedGpuMemory or 0 for process in running}
    with may_fail("measuring a GPU's memory", pynvml.NVMLError):
        model, memory = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetMemoryInfo(handle)
        return GpuUse(model, percent, memory.used, memory.total, processes)
    return None


def _mean_use(devices: dict[str, GpuUse]) -> float | None:
    loads = [use.percent for use in devices.values() if use.percent is not None]
    return sum(loads) / len(loads) if loads else None
