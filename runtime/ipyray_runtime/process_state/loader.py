"""Makes a worker import the notebook's local modules as the notebook has them."""

import importlib
import importlib.util
import io
import linecache
import marshal
import pickle
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from ipyray_runtime.import_hooks import watch
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.pieces import digest_of
from ipyray_runtime.process_state.process import working_directory
from ipyray_runtime.process_state.sources import LocalModule, is_local, read_source
from ipyray_runtime.shipping import Piece


class _Loaded(NamedTuple):
    module: LocalModule
    # For a module that the notebook has not imported: what finding and reading it depended on.
    found_by: tuple[object, ...] | None


class _Loader(SourceFileLoader):
    """Never uses cached bytecode, which misses an edit made within the same second."""

    def __init__(self, name: str, loaded: _Loaded, record: dict[str, _Loaded]) -> None:
        super().__init__(name, str(loaded.module.origin))
        self._loaded = loaded
        self._record = record

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._loaded.module.source)

    def get_code(self, fullname: str) -> CodeType:
        module = self._loaded.module
        self._record[self.name] = self._loaded
        if module.compiled:
            return marshal.loads(module.compiled)  # type: ignore[no-any-return]
        code = compile(module.source, self.path, "exec", dont_inherit=True)
        lines = io.StringIO(self.get_source(fullname).removesuffix("\n") + "\n").readlines()
        linecache.cache[self.path] = (len(module.source), None, lines, self.path)
        return code


def _found_by(origin: str | None) -> tuple[object, ...]:
    try:
        status = Path(str(origin)).stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size, working_directory(), *sys.path


class LocalModules:
    """The worker's side. `refresh` runs between cells; imports come from any thread."""

    def __init__(self) -> None:
        self.reloaded: list[str] = []  # by the running cell
        self._digest = b""
        self._table: dict[str, LocalModule] = {}
        self._loaded: dict[str, _Loaded] = {}
        self._reload_from_disk = True
        watch.install()
        watch.inspectors.append(self._choose)

    def refresh(self, table: Piece, *, shared_disk: bool, lasting: bool) -> None:
        if (digest := digest_of(table)) != self._digest:
            self._table, self._digest = pickle.loads(table.data), digest
        stale = [
            name
            for name, loaded in list(self._loaded.items())
            if self._is_stale(name, loaded, complete=shared_disk)
        ]
        if lasting:
            # An actor's variables hold the modules, so these are run again in place.
            self._reload_from_disk = False
            for name in reversed(stale):
                if name in self._table and name in sys.modules:
                    importlib.reload(sys.modules[name])
        elif stale:
            self._forget_all()  # the others may hold names from the stale ones
        self._reload_from_disk = shared_disk
        self.reloaded = []

    def _is_stale(self, name: str, loaded: _Loaded, *, complete: bool) -> bool:
        if name in self._table:
            return self._table[name] != loaded.module
        if loaded.found_by is None:
            return complete
        return loaded.found_by != _found_by(loaded.module.origin)

    def _forget_all(self) -> None:
        for name, loaded in list(self._loaded.items()):
            sys.modules.pop(name, None)
            linecache.cache.pop(str(loaded.module.origin), None)
            parent, _, last = name.rpartition(".")
            if isinstance(package := sys.modules.get(parent), ModuleType):
                vars(package).pop(last, None)
        self._loaded.clear()
        importlib.invalidate_caches()

    def _choose(self, name: str, spec: ModuleSpec | None, reloading: bool) -> ModuleSpec | None:
        on_disk = spec is not None and is_local(spec)
        if reloading and on_disk and self._reload_from_disk:
            self.reloaded.append(name)
        elif name in self._table:
            return self._spec(name, _Loaded(self._table[name], None))
        if spec is not None and on_disk:
            with suppress(OSError):
                found_by = _found_by(spec.origin)
                return self._spec(name, _Loaded(read_source(spec).module, found_by))
        return spec

    def _spec(self, name: str, loaded: _Loaded) -> ModuleSpec:
        module = loaded.module
        if module.origin is None:
            self._loaded[name] = loaded
            spec = ModuleSpec(name, None)
        else:
            spec = ModuleSpec(name, _Loader(name, loaded, self._loaded), origin=module.origin)
            spec.has_location = True
        spec.submodule_search_locations = None if module.search is None else list(module.search)
        return spec
