"""Settings of the interpreter and its process: environment, import path, limits."""

import __future__

import functools
import os
import re
import site
import sys
import sysconfig
from pathlib import Path

from ipyray_runtime.ipython import running_shell
from ipyray_runtime.process_state.setting import (
    Absent,
    KeyedSetting,
    Members,
    OrderedSetting,
    Values,
)

# These describe one process or one machine, so they never travel in either direction.
_STAYS = re.compile(
    rb"RAY_.*|GRPC_.*|IPYRAY_.*|JPY_.*|KMP_.*|__KMP_.*|.*_(NUM|MAX|MAXIMUM)_THREADS|OMP_THREAD_LIMIT"
    rb"|LOKY_MAX_CPU_COUNT|.*_VISIBLE_(DEVICES|CORES|CHIPS|MODULES)|ONEAPI_DEVICE_SELECTOR|MPLBACKEND"
    rb"|SPT_NOENV|PYTHONBREAKPOINT"
)
INLINE_BACKEND = "module://matplotlib_inline.backend_inline"
_FUTURE_FLAGS = __future__.annotations.compiler_flag
# In a travelling `sys.path`, these stand for the entries of each side's own installation.
STDLIB = "<standard library>"
PACKAGES = "<installed packages>"

_future = {"flags": 0}
_last_environment: tuple[Values, Values] = {}, {}  # all variables, and those that travel


def stays(name: bytes) -> bool:
    return _STAYS.fullmatch(name) is not None


def _read_environment() -> Values:
    global _last_environment
    # Comparing the mapping's own dict is far faster than walking `os.environ`.
    variables: Values = os.environb._data  # type: ignore[attr-defined]
    if variables != _last_environment[0]:
        now = variables.copy()
        _last_environment = now, {name: value for name, value in now.items() if not stays(name)}
    return _last_environment[1]


def _put_variable(name: bytes, value: bytes | Absent) -> None:
    if value is Absent.KEY:
        os.environb.pop(name, None)
    else:
        os.environb[name] = value


def working_directory() -> str:
    """Empty if it has been deleted."""
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return ""


@functools.cache
def _installation() -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    library = Path(sysconfig.get_path("stdlib"))
    archive = library.with_name(f"python{sys.version_info.major}{sys.version_info.minor}.zip")
    packages = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    return (library, archive), tuple(Path(entry) for entry in packages)


@functools.lru_cache(maxsize=4096)
def place_of(entry: str) -> str:
    """`STDLIB` or `PACKAGES` for a directory of this Python's installation, else the entry."""
    library, packages = _installation()
    if any(Path(entry).is_relative_to(root) for root in packages):
        return PACKAGES
    return STDLIB if any(Path(entry).is_relative_to(root) for root in library) else entry


def _read_path() -> Members:
    return tuple(dict.fromkeys(place_of(entry) for entry in sys.path if isinstance(entry, str)))


def _write_path(places: Members) -> None:
    entries: dict[str, list[str]] = {STDLIB: [], PACKAGES: []}
    for entry in sys.path:
        if isinstance(entry, str) and place_of(entry) in entries:
            entries[place_of(entry)].append(entry)
    sys.path[:] = [entry for place in places for entry in entries.get(place, [place])]
    # A directory that did not exist when it was first searched may exist now.
    for entry in [entry for entry, finder in sys.path_importer_cache.items() if finder is None]:
        del sys.path_importer_cache[entry]


@functools.lru_cache(maxsize=8)
def _merge_path(own: Members, notebook: Members) -> Members:
    """The worker keeps its own entries, each on its side of the installed packages."""
    mine = own.index(PACKAGES) if PACKAGES in own else len(own)
    theirs = notebook.index(PACKAGES) if PACKAGES in notebook else len(notebook)
    ahead = [entry for entry in own[:mine] if entry not in notebook]
    return tuple(dict.fromkeys((*notebook[:theirs], *ahead, *notebook[theirs:], *own[mine:])))


def compiler_flags() -> int:
    """The `__future__` imports that the notebook's cells have made."""
    return _future["flags"]


def _read_flags() -> Values:
    shell = running_shell()
    return {"flags": compiler_flags() | (shell.compile.flags & _FUTURE_FLAGS if shell else 0)}


ENVIRONMENT = KeyedSetting("environment", _read_environment, _put_variable)
PATH = OrderedSetting("path", _read_path, _write_path, _merge_path)
RECURSION = KeyedSetting(
    "recursion",
    lambda: {"limit": sys.getrecursionlimit()},
    lambda _, limit: sys.setrecursionlimit(limit),
)
ARGUMENTS = KeyedSetting(
    "arguments", lambda: {"argv": list(sys.argv)}, lambda _, it: setattr(sys, "argv", list(it))
)
FUTURE = KeyedSetting("future", _read_flags, _future.__setitem__, returns=False)
