"""Tells a gateway behind ssh that a kernel has ended, so that its cell gets no grace time.

To that gateway, a kernel that has died looks like a link that is down. So a shell waits beside
the kernel for the end of a pipe, and then runs this module.
"""

import subprocess
import sys
from pathlib import Path

from ipyray_runtime import registry
from ipyray_runtime.client import observer
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.registry import ClusterRecord


class Farewell:
    def __init__(self, cluster: ClusterRecord, kernel: str) -> None:
        program = [sys.executable, "-P", "-m", __name__, str(cluster.folder), cluster.id, kernel]
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; exec "$@"', "ipyray-farewell", *program],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,  # Jupyter signals the kernel's whole group
        )

    def cancel(self) -> None:
        self._shell.kill()
        self._shell.communicate()


class _Patient(observer.CallObserver):
    grace = 3600.0


if __name__ == "__main__":
    _folder, _cluster, _kernel = sys.argv[1:]
    if (_record := registry.read(Path(_folder))) and _record.id == _cluster:
        with suppress(IpyrayError), Client(_record) as _client, observer.observed_by(_Patient()):
            _client.act(actions.note_kernel_end(kernel=_kernel))
