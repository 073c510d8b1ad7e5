"""How `worker_parent.py` comes to start a worker, and what its notes say."""

import ast
import functools
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import FIFOCache

_REMEMBERED = 4096


class _Status(NamedTuple):
    returncode: int
    peak_memory: int
    kernel_memory_kills: int


def worker_runtime_env() -> dict[str, Any]:
    """Puts `worker_parent.py` between the raylet and the worker, as Ray reports no exit status.

    Ray starts a worker with `bash -c "exec PYTHON ..."`, and this is an exported bash function
    named `exec`. Unlike `py_executable`, it leaves the choice of PYTHON to Ray, which knows the
    node's own, and that of a pip or conda environment.
    """
    load = 'import os;exec(os.environ.pop("IPYRAY_WATCHER"))'
    return {
        "env_vars": {
            "BASH_FUNC_exec%%": f"""() {{ unset -f exec; exec "$1" -ISc '{load}' "$@"; }}""",
            "IPYRAY_WATCHER": _parent_source(),
        }
    }


@functools.cache
def _parent_source() -> str:
    """Without its comments: Ray copies a runtime environment into every task."""
    module = ast.parse(Path(__file__).with_name("worker_parent.py").read_text())
    del module.body[0]
    return ast.unparse(module).replace("    ", " ")


class WorkerNotes:
    """What the parents of one node's workers have written so far."""

    def __init__(self, node: str) -> None:
        self.file_name = f"ipyray-{node}.notes"
        self.offset = 0
        self.ended = FIFOCache[int, _Status](_REMEMBERED)
        self.open_files = FIFOCache[int, tuple[int, int]](_REMEMBERED)

    def feed(self, offset: int, data: bytes) -> None:
        """`data` was read from `offset`; another reader may have got further meanwhile."""
        fresh = data[self.offset - offset :]
        whole = fresh[: fresh.rfind(b"\n") + 1]
        self.offset += len(whole)
        for line in whole.decode(errors="replace").splitlines():
            match [int(word) if word.lstrip("-").isdecimal() else word for word in line.split()]:
                case [int(pid), "files", int(count), int(limit)]:
                    self.ended.pop(pid, None)  # the pid is in use again
                    self.open_files[pid] = count, limit
                case [int(pid), "ended", int(code), int(peak), int(kills)]:
                    self.ended[pid] = _Status(code, peak, kills)
