"""What the supervisor of a local cluster adds to its record. Nothing here raises."""

from dataclasses import replace
from pathlib import Path

from ipyray_runtime.log import suppress
from ipyray_runtime.record.events import ClusterStopped, ProcessEnded
from ipyray_runtime.record.files import EventFile
from ipyray_runtime.record.logs import last_lines, read_tail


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
    # Ray's servers write why they fail to a .err file, and all else to the .out beside it.
    for file in (log.with_suffix(".err"), log):
        with suppress(OSError):
            if lines := last_lines(read_tail(file)):
                log = file
                break
    ended = ProcessEnded(
        role=role, node=node_id, node_name=node_name, pid=pid, returncode=returncode, asked=asked
    )
    EventFile(Path(record_dir), "notes").append(replace(ended, log_name=log.name, log=lines))


def cluster_stopped(record_dir: Path, reason: str) -> None:
    EventFile(Path(record_dir), "notes").append(ClusterStopped(reason=reason))
