"""matplotlib's `rcParams` and backend."""

import sys
import warnings
from typing import Any

import matplotlib

from ipyray_runtime.process_state.library import Library, LibrarySetting
from ipyray_runtime.process_state.process import INLINE_BACKEND
from ipyray_runtime.process_state.setting import Values

# A notebook that chose one of these shows no figures. Any other choice means inline on a worker.
_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")
_RC_STAYS = ("backend", "backend_fallback", "interactive")

_last_rc: tuple[Values, Values] = ({}, {})


def _read_rc() -> Values:
    global _last_rc
    now = matplotlib.rcParams
    if not dict.__eq__(_last_rc[0], now):
        # Lists are copied, as people change them in place: `rcParams["font.serif"].insert(...)`.
        copy = {key: it.copy() if type(it) is list else it for key, it in dict.items(now)}
        _last_rc = copy, {key: copy[key] for key in copy if key not in _RC_STAYS}
    return _last_rc[1]


def _write_rc(key: str, value: Any) -> None:
    with warnings.catch_warnings(action="ignore"):
        matplotlib.rcParams[key] = value


def _read_backend() -> Values:
    name = str(dict.get(matplotlib.rcParams, "backend")).lower()
    return {"name": name} if name in _FILE_BACKENDS else {}


def _use_backend(_: str, name: str = INLINE_BACKEND) -> None:
    matplotlib.rcParams["backend"] = name
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].switch_backend(name)


LIBRARY = Library(
    [
        LibrarySetting("matplotlib.rc", _read_rc, _write_rc),
        LibrarySetting(
            "matplotlib.backend", _read_backend, _use_backend, _use_backend, returns=False
        ),
    ],
    covers=[
        matplotlib.rcParams,
        "matplotlib.backends.backend",
        "matplotlib.pyplot._backend_mod",
        "matplotlib.pyplot._REPL_DISPLAYHOOK",
    ],
)
