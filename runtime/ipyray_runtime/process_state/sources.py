"""The kernel's local modules, as they were when it last imported or reloaded them."""

import ast
import functools
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ipyray_runtime.import_hooks import watch
from ipyray_runtime.ipython import running_shell
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.process import place_of
from ipyray_runtime.shipping.analysis.embedded import parse

_OURS = ("ipyray", "ipyray_runtime", "ipyray_lab", "__main__", "__mp_main__")


class LocalModule(NamedTuple):
    source: bytes
    origin: str | None  # none for a package with no `__init__.py`
    search: tuple[str, ...] | None  # a package's `__path__`
    compiled: bytes = b""  # in place of a source that was edited before it could be read


class SourceRecord(NamedTuple):
    spec: ModuleSpec
    module: LocalModule
    modified: float


def is_local(spec: ModuleSpec) -> bool:
    """Whether this is the user's own Python file, and not part of something installed."""
    origin = spec.origin
    if not isinstance(origin, str) or not origin.endswith(".py") or "-packages/" in origin:
        return False
    depth = spec.name.count(".") + (spec.submodule_search_locations is not None)
    root = origin.rsplit("/", depth + 1)[0]
    return spec.name.partition(".")[0] not in _OURS and not _holds_installed(root)


def is_users(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of the notebook or of a local module."""
    spec = scope.get("__spec__")
    return scope.get("__name__") == "__main__" or (isinstance(spec, ModuleSpec) and is_local(spec))


@functools.lru_cache(maxsize=1024)
def _holds_installed(directory: str) -> bool:
    return place_of(directory) != directory or any(Path(directory).glob("*.dist-info/RECORD"))


def read_source(spec: ModuleSpec) -> SourceRecord:
    path = Path(str(spec.origin)).absolute()
    locations = spec.submodule_search_locations
    module = LocalModule(path.read_bytes(), str(path), None if locations is None else (*locations,))
    return SourceRecord(spec, module, path.stat().st_mtime)


def _read_late(spec: ModuleSpec) -> SourceRecord:
    """For an import that nobody watched. If the file has changed since, its bytecode has not."""
    record = read_source(spec)
    with suppress(OSError):
        cached = Path(spec.cached or "").read_bytes()
        stamp = (int(record.modified) & 0xFFFFFFFF, len(record.module.source))
        header = importlib.util.MAGIC_NUMBER + bytes(4)
        current = header + b"".join(number.to_bytes(4, "little") for number in stamp)
        if cached.startswith(header) and cached[:16] != current and not sys.dont_write_bytecode:
            return record._replace(module=record.module._replace(compiled=cached[16:]))
    return record


def spec_of(module: object) -> ModuleSpec | None:
    if not issubclass(type(module), ModuleType):
        return None
    # Plain attribute access would make a lazy module load.
    spec = object.__getattribute__(module, "__dict__").get("__spec__")
    return spec if isinstance(spec, ModuleSpec) else None


class Sources:
    """Follows the kernel's imports. The caller serializes the calls of `snapshot`."""

    def __init__(self) -> None:
        self._records: dict[str, SourceRecord] = {}
        self._seen: set[str] = set()
        self._module_count = 0
        self._table: dict[str, LocalModule] | None = None
        watch.install()
        watch.inspectors.append(self._note_source)

    def snapshot(self) -> dict[str, LocalModule]:
        """Every local module that is loaded: the same object for as long as none changes."""
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            for name in sys.modules.copy().keys() - self._seen:
                self._seen.add(name)
                self._record(name)
        autoreloaded = _autoreload_times() if self._records else {}
        for name, record in list(self._records.items()):
            if spec_of(sys.modules.get(name)) is not record.spec:
                self._record(name)
            elif autoreloaded.get(name, 0) > record.modified:
                # `%autoreload` may patch a module's functions without importing it again.
                with suppress(OSError):
                    self._keep(name, read_source(record.spec)._replace(modified=autoreloaded[name]))
        if self._table is None:
            self._table = {name: record.module for name, record in self._records.items()}
            self._table |= dict(_bare_packages(self._table))
        return self._table

    def _note_source(self, name: str, spec: ModuleSpec | None, _: bool) -> ModuleSpec | None:
        if spec is not None and is_local(spec):
            with suppress(OSError):
                vars(spec)["_ipyray_record"] = read_source(spec)
            self._seen.discard(name)
            self._module_count = 0
        return spec

    def _record(self, name: str) -> None:
        spec = spec_of(sys.modules.get(name))
        if spec is not None and spec.name == name and is_local(spec):
            with suppress(OSError):
                self._keep(name, vars(spec).get("_ipyray_record") or _read_late(spec))
        elif self._records.pop(name, None) is not None:
            self._seen.discard(name)
            self._table = None

    def _keep(self, name: str, record: SourceRecord) -> None:
        old = self._records.get(name)
        if old is not None and parse(record.module.source) is None:
            record = record._replace(module=old.module)  # the reload failed
        self._records[name] = record
        self._table = None


def _autoreload_times() -> dict[str, float]:
    if "IPython.extensions.autoreload" not in sys.modules:
        return {}
    shell: Any = running_shell()
    magics = shell and shell.magics_manager.registry.get("AutoreloadMagics")
    return magics._reloader.modules_mtimes if magics else {}


def _parents(name: str) -> Iterator[str]:
    parts = name.split(".")
    return (".".join(parts[:end]) for end in range(1, len(parts)))


def _bare_packages(table: dict[str, LocalModule]) -> Iterator[tuple[str, LocalModule]]:
    for parent in {parent for name in table for parent in _parents(name)} - table.keys():
        spec = spec_of(sys.modules.get(parent))
        if spec is not None and spec.origin is None and spec.submodule_search_locations:
            yield parent, LocalModule(b"", None, (*spec.submodule_search_locations,))


@functools.lru_cache(maxsize=1024)
def imports_in(source: bytes, package: str) -> frozenset[str]:
    if (tree := parse(source)) is None:
        return frozenset()
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names.update([base, *(f"{base}.{alias.name}" for alias in node.names)])
        elif isinstance(node, ast.Call) and "import" in ast.unparse(node.func):
            literals = (it.value for it in node.args[:1] if isinstance(it, ast.Constant))
            names.update(value for value in literals if isinstance(value, str))
    return frozenset(names)


def _find_unimported(name: str, found: dict[str, LocalModule]) -> LocalModule | None:
    parent, _, last = name.rpartition(".")
    search = found[parent].search if parent in found else None
    if name in sys.modules or (parent and search is None):
        return None
    # By its last name only: the full one would make Python look for the parent in `sys.modules`.
    spec = PathFinder.find_spec(last, search)
    if spec is None:
        return None
    spec.name = name
    if spec.origin is None:
        places = tuple(spec.submodule_search_locations or ())
        installed = _holds_installed(str(Path(places[0]).parent))
        return None if installed else LocalModule(b"", None, places)
    with suppress(OSError):
        return read_source(spec).module if is_local(spec) else None
    return None


def needed(
    loaded: dict[str, LocalModule], names: Iterable[str], source: str
) -> dict[str, LocalModule]:
    """The local modules that `names` and the cell's `source` lead to, imported yet or not."""
    found: dict[str, LocalModule] = {}
    visited: set[str] = set()
    waiting = [*names, *imports_in(source.encode(), "")]
    while waiting:
        wanted = waiting.pop()
        for name in (*_parents(wanted), wanted):
            if name in visited:
                continue
            visited.add(name)
            module = loaded.get(name) or _find_unimported(name, found)
            if module is not None:
                found[name] = module
                package = name if module.search is not None else name.rpartition(".")[0]
                waiting.extend(imports_in(module.source, package))
    return dict(sorted(found.items()))
