"""Which cluster each notebook uses, as its kernel or the side panel last chose it.

A choice is kept under Jupyter's kernel id, which outlasts a restart and a renaming, and under the
notebook's identity, which outlasts a shutdown.
"""

import functools
import hashlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from ipyray_runtime import registry
from ipyray_runtime.log import suppress
from ipyray_runtime.registry.processes import ProcessId

FILES_KEPT = 1000
_FOLDER = "choices"


class Choice(NamedTuple):
    cluster: str
    # The panel made it, and the kernel has yet to act on it.
    pending: bool = False
    # The Jupyter server, while it starts the cluster.
    starter: ProcessId | None = None
    # The panel made it, and the kernel has acted on it.
    by_panel: bool = False

    @property
    def is_starting(self) -> bool:
        return self.starter is not None and self.starter.is_alive()


class ChoiceKeys(NamedTuple):
    """Where one notebook's choice is kept. Either field may be empty."""

    jupyter_kernel: str
    notebook: str

    def read(self) -> Choice | None:
        for file in self._files():
            if file.exists():
                with suppress(OSError, ValueError):
                    cluster, pending, starter, by_panel = json.loads(file.read_bytes())
                    return Choice(cluster, pending, starter and ProcessId(*starter), by_panel)
        return None

    def write(self, choice: Choice | None) -> None:
        for file in self._files():
            if choice:
                registry.write_private(file, json.dumps(choice).encode())
            else:
                file.unlink(missing_ok=True)
        if len(files := list(_folder().glob("*.json"))) > FILES_KEPT:
            with suppress(FileNotFoundError):  # another process is dropping them
                for old in sorted(files, key=os.path.getmtime)[:-FILES_KEPT]:
                    old.unlink()

    def _files(self) -> list[Path]:
        return _files_in(registry.home(), self)


@functools.lru_cache(maxsize=8)  # each remote cell reads its notebook's choice
def _files_in(home: Path, keys: ChoiceKeys) -> list[Path]:
    digests = (hashlib.sha256(os.fsencode(key)).hexdigest() for key in keys if key)
    return [home / _FOLDER / f"{digest[:32]}.json" for digest in digests]


def _folder() -> Path:
    return registry.home() / _FOLDER
