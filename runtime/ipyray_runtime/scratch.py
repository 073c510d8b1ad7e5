"""Temporary folders that belong to one process, and go even if it is killed."""

import atexit
import functools
import os
import shutil
import socket
import tempfile
from pathlib import Path

# Hosts and containers may share the temporary directory, and none can judge another's process ids.
_PID_NAMESPACE = Path("/proc/self/ns/pid")
_CONTAINER = _PID_NAMESPACE.stat().st_ino if _PID_NAMESPACE.exists() else 0
_PREFIX = f"ipyray-scratch-{socket.gethostname()}-{_CONTAINER}@"


def scratch_directory(name: str) -> Path:
    directory = _own_root() / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def remove_abandoned() -> None:
    """Of the processes that were killed, and so could not clean up."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*-*"):
        owner = folder.name.removeprefix(_PREFIX).partition("-")[0]
        if owner.isdigit() and _has_ended(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)


def _has_ended(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@functools.cache
def _own_root() -> Path:
    remove_abandoned()
    pid = os.getpid()
    root = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{pid}-")).resolve()

    @atexit.register
    def remove() -> None:
        if os.getpid() == pid:  # and not a forked child
            shutil.rmtree(root, ignore_errors=True)

    return root
