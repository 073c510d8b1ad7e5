"""What the keeper of a local cluster adds to its record. Nothing here raises."""

import contextlib
from pathlib import Path

from ipyray_runtime.diagnosis.events import ClusterStopped, ProcessEnded
from ipyray_runtime.diagnosis.logs import last_lines, read_tail
from ipyray_runtime.diagnosis.record import Journal


def process_ended(
    record_dir: Path,
    *,
    role: str,
    node_id: str,
    node_name: str,
    pid: int,
    returncode: int,
    log: Path,
    asked: bool,
) -> None:
    lines: tuple[str, ...] = ()
    # Ray's servers write their last words to a .err file, and all else to the .out beside it.
    for file in (log.with_suffix(".err"), log):
        with contextlib.suppress(OSError):
            if lines := last_lines(read_tail(file)):
                log = file
                break
    Journal(Path(record_dir), "notes").append(
        ProcessEnded(
            role=role,
            node=node_id,
            node_name=node_name,
            pid=pid,
            returncode=returncode,
            asked=asked,
            log_name=log.name,
            log=lines,
        )
    )


def cluster_stopped(record_dir: Path, reason: str) -> None:
    Journal(Path(record_dir), "notes").append(ClusterStopped(reason=reason))
