"""Ending a cluster, from inside or outside. Doing it twice is harmless."""

import os
import signal

from ipyray_runtime import scratch
from ipyray_runtime.log import suppress
from ipyray_runtime.record.supervisor_notes import cluster_stopped
from ipyray_runtime.registry import ClusterRecord
from ipyray_runtime.registry.processes import end_processes_of


def shut_down(record: ClusterRecord, reason: str, *, normal: bool = False) -> None:
    """`normal`: the end is no failure, and views raise no alarm."""
    if record.kind != "remote":
        note_end(record, reason, normal=normal)
        if record.supervisor and record.supervisor.pid != os.getpid():
            record.supervisor.signal(signal.SIGKILL)  # first, or it would replace the gateway
        end_processes_of(record.id)
        scratch.remove_abandoned()
    record.remove_files()


def note_end(record: ClusterRecord, reason: str, *, normal: bool = False) -> None:
    """The first reason stands."""
    # A full disk must not keep the processes alive.
    with suppress(OSError):
        if not record.end_reason_file.exists():
            if normal:
                record.normal_end_file.touch()
            record.end_reason_file.write_text(reason)
            cluster_stopped(record.record_dir, reason)
