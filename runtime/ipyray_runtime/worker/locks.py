"""Keeps an actor's cell from waiting for a file lock that the actor which it replaces holds."""

import contextlib
import fcntl
import functools
import os
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any

from ipyray_runtime.errors import IpyrayError


@contextlib.contextmanager
def refusing_locks_of(pids: Container[int]) -> Iterator[None]:
    """Raises no OSError, after which libraries such as filelock would try again for ever."""
    originals, watched = {"flock": fcntl.flock, "lockf": fcntl.lockf}, [pids]

    def checked(lock: Callable[..., Any], file: Any, operation: int, *rest: Any) -> Any:
        descriptor = file if isinstance(file, int) else file.fileno()
        for pid, kind in _holders(os.fstat(descriptor).st_ino) if watched else ():
            if pid in pids and operation & (fcntl.LOCK_EX | fcntl.LOCK_SH * (kind == "WRITE")):
                raise IpyrayError(f"a file is locked by another process, {pid}")
        return lock(file, operation, *rest)

    if pids and Path("/proc/locks").exists():
        vars(fcntl).update({name: functools.partial(checked, f) for name, f in originals.items()})
    try:
        yield
    finally:
        watched.clear()  # for those who imported the functions by name
        vars(fcntl).update(originals)


def _holders(inode: int) -> Iterator[tuple[int, str]]:
    for line in Path("/proc/locks").read_text().splitlines():
        *_, kind, pid, file, _, _ = line.split()
        if "->" not in line and file.endswith(f":{inode}"):
            yield int(pid), kind
