"""Ending a cluster, from inside or outside. Doing it twice is harmless."""

import contextlib
import os
import signal

from ipyray_runtime import scratch
from ipyray_runtime.cluster.processes import end_processes_of
from ipyray_runtime.cluster.registry import ClusterRecord
from ipyray_runtime.diagnosis.keeper_notes import cluster_stopped


def shut_down(record: ClusterRecord, reason: str) -> None:
    if record.kind != "remote":
        # A full disk must not keep the processes alive.
        with contextlib.suppress(OSError):
            if not record.end_reason_file.exists():
                record.end_reason_file.write_text(reason)
                cluster_stopped(record.record_dir, reason)
        if record.keeper and record.keeper.pid != os.getpid():
            record.keeper.signal(signal.SIGKILL)  # first, or it would replace the gateway
        end_processes_of(record.id)
        scratch.remove_abandoned()
    record.remove_files()
