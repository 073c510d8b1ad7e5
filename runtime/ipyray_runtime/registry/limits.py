"""The CPUs and memory that this process may use: the machine's, less affinity and cgroups.

Ray reads only the root cgroup, which is a container's, and so misses Slurm's and systemd's.
"""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

import psutil

from ipyray_runtime.log import suppress

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
SHARED_MEMORY = Path("/dev/shm")
# The files of the limit and of the use, and the line of memory.stat for what can be reclaimed.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


class Memory(NamedTuple):
    total: int
    available: int


def cpus() -> int:
    counts = [len(psutil.Process().cpu_affinity() or ()) if psutil.LINUX else os.cpu_count() or 1]
    for folder in _cgroups("cpu"):
        match _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                counts.append(int(quota) // int(period))
    return max(1, min(counts))


def memory() -> Memory:
    machine = psutil.virtual_memory()
    total, available = machine.total, machine.available
    for folder in _cgroups("memory"):
        for *files, reclaimable in _MEMORY_FILES:
            match _words(folder, *files, "memory.stat"):
                case [limit, used, *statistics] if limit.isdigit() and reclaimable in statistics:
                    cached = int(statistics[statistics.index(reclaimable) + 1])
                    total = min(total, int(limit))
                    available = min(available, int(limit) - int(used) + cached)
    return Memory(total, max(0, available))


def free_shared_memory() -> int | None:
    return shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else None


def _cgroups(controller: str) -> list[Path]:
    """This process's own and those above it, in versions 1 and 2. Some may not exist."""
    folders = []
    for line in _words(MEMBERSHIP.parent, MEMBERSHIP.name, separator="\n"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = CGROUPS / controller if controllers else CGROUPS, Path(path.lstrip("/"))
            folders += [root / one for one in (own, *own.parents)]
    return folders


def _words(folder: Path, *names: str, separator: str | None = None) -> list[str]:
    """Of those of the files that exist."""
    words = []
    for file in filter(os.path.exists, (folder / name for name in names)):
        with suppress(OSError):
            words += file.read_text().strip().split(separator)
    return words
