"""Looks directly at a node whose raylet runs on the gateway's own machine."""

import asyncio
import functools
import shutil
import subprocess
import sysconfig
from pathlib import Path

import psutil
from ray._common.utils import get_system_memory
from ray._private.thirdparty import pynvml
from ray._private.utils import get_used_memory

from ipyray_runtime.log import suppress
from ipyray_runtime.record.events import Frame
from ipyray_runtime.record.facts import NoAnswer, NodeFacts, ProcessUse, Usage
from ipyray_runtime.record.logs import last_lines, read_tail, spied_stacks

_READ_BYTES = 2**20
_SPY_SECONDS = 5


class LocalMachine:
    def __init__(self, raylet: psutil.Process, flags: dict[str, str], has_gpus: bool) -> None:
        self._raylet = raylet
        self._logs = Path(flags["session_dir"], "logs")
        self._raylet_logs = [Path(flags[f"{name}_filepath"]) for name in ("stderr", "stdout")]
        self._has_gpus = has_gpus
        self._cpu_times = psutil.cpu_times()
        self._threshold = None
        with suppress(psutil.Error, KeyError, ValueError):
            self._threshold = float(raylet.environ()["RAY_memory_usage_threshold"])

    @classmethod
    def find(cls, node: NodeFacts) -> "LocalMachine | None":
        """Blocks while it goes through the machine's processes."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, KeyError):
                if process.name() == "raylet":
                    words = (word[2:].partition("=") for word in process.cmdline())
                    flags = {name: value for name, _, value in words}
                    if flags["node_id"] == node.id:
                        return cls(psutil.Process(process.pid), flags, "GPU" in node.resources)
        return None

    async def usage(self, pids: list[int]) -> Usage:
        return await asyncio.to_thread(self._usage, pids)

    async def read(self, name: str, offset: int) -> bytes:
        try:
            with (self._logs / name).open("rb") as log:
                log.seek(offset)
                return log.read(_READ_BYTES)
        except FileNotFoundError:
            return b""

    async def tail(self, pattern: str) -> str:
        def read() -> str:
            return "\n".join(read_tail(log) for log in sorted(self._logs.glob(pattern)))

        try:
            return await asyncio.to_thread(read)
        except OSError as error:
            raise NoAnswer(str(error)) from None

    async def raylet_log(self) -> tuple[str, tuple[str, ...]]:
        for log in self._raylet_logs:
            with suppress(OSError):
                if lines := last_lines(read_tail(log), pid=self._raylet.pid):
                    return log.name, lines
        raise NoAnswer("the raylet's logs are empty or gone")

    async def stacks(self, pid: int) -> list[tuple[Frame, ...]]:
        spy = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
        # Without pausing it: a py-spy that was ended halfway would leave the worker stopped.
        command = [spy, "dump", "--nonblocking", "--full-filenames", "--pid", str(pid)]
        try:
            done = await asyncio.to_thread(
                subprocess.run,
                command,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SPY_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise NoAnswer(f"py-spy failed: {error}") from None
        if done.returncode:
            raise NoAnswer("py-spy: " + done.stderr.strip().partition("\n")[0][:200])
        return spied_stacks(done.stdout)

    def raylet_state(self) -> str:
        with suppress(psutil.Error):
            status = self._raylet.status()
            if self._raylet.is_running() and status != psutil.STATUS_ZOMBIE:
                frozen = status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
                return "stopped" if frozen else "running"
        return "gone"

    def memory_threshold(self) -> float | None:
        return self._threshold

    def process(self, pid: int) -> ProcessUse | None:
        try:
            process = psutil.Process(pid)
            limit = process.rlimit(psutil.RLIMIT_NOFILE)[0] if psutil.LINUX else None
            return ProcessUse(process.memory_info().rss, process.num_fds(), limit)
        except psutil.Error:
            return None

    def _usage(self, pids: list[int]) -> Usage:
        try:
            raylet_cpu = self._raylet.cpu_percent()
        except psutil.Error:
            raise NoAnswer("the raylet has gone") from None
        found = {pid: self.process(pid) for pid in (self._raylet.pid, *pids)}
        return Usage(
            cpu_percent=self._cpu_percent(),
            gpu_percent=_gpu_percent() if self._has_gpus else None,
            # As Ray's memory monitor counts them, within a container too.
            memory_used=get_used_memory(),
            memory_total=get_system_memory(),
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
def _gpus() -> list[object]:
    try:
        pynvml.nvmlInit()
        return [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []


def _gpu_percent() -> float | None:
    try:
        loads = [float(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu) for gpu in _gpus()]
    except pynvml.NVMLError:
        return None
    return sum(loads) / len(loads) if loads else None
