"""Recognising and ending a cluster's own processes, and no others."""

import os
import time
from typing import NamedTuple

import psutil

from ipyray_runtime.log import suppress

# Every process of a cluster inherits this variable, so orphans can be found too.
MARKER = "IPYRAY_PROCESS_OF"


class ProcessId(NamedTuple):
    """A pid with its start time, since pids are reused."""

    pid: int
    created: float

    @classmethod
    def of(cls, pid: int) -> "ProcessId":
        return cls(pid, psutil.Process(pid).create_time())

    def status(self) -> str:
        """One of psutil's STATUS_* values."""
        try:
            process = psutil.Process(self.pid)
            # The start time moves a little when the system's clock is set.
            same = abs(process.create_time() - self.created) < 5
            return process.status() if same else psutil.STATUS_DEAD
        except psutil.Error:
            return psutil.STATUS_DEAD

    def is_alive(self) -> bool:
        return self.status() not in (psutil.STATUS_DEAD, psutil.STATUS_ZOMBIE)

    def is_frozen(self) -> bool:
        return self.status() == psutil.STATUS_STOPPED

    def signal(self, number: int) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def processes_of(cluster_id: str) -> list[psutil.Process]:
    """The cluster's live processes, but for the caller."""
    # Asked in this way, an environment that may not be read is None.
    everyone = (it for it in psutil.process_iter(["environ"]) if it.pid != os.getpid())
    return [it for it in everyone if (it.info["environ"] or {}).get(MARKER) == cluster_id]


def end_processes_of(cluster_id: str, seconds: float = 10) -> None:
    # Repeated, because a process may start another just before it is killed.
    deadline = time.monotonic() + seconds
    dying: set[ProcessId] = set()  # These lose their environment some time before they end.
    while ((remaining := processes_of(cluster_id)) or dying) and time.monotonic() < deadline:
        for process in remaining:
            with suppress(psutil.Error):
                process.kill()
                dying.add(ProcessId.of(process.pid))
        time.sleep(0.02)
        dying = set(filter(ProcessId.is_alive, dying))
