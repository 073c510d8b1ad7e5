"""The settings of this process and of the libraries that it has imported, and their bytes."""

import functools
import pickle
import sys
import warnings
from collections.abc import Callable
from importlib import metadata
from types import ModuleType
from typing import Any

from ipyray_runtime.import_hooks import watch, when_imported
from ipyray_runtime.process_state import libraries, logs, process, registrations
from ipyray_runtime.process_state.generators import Generator
from ipyray_runtime.process_state.library import Library, LibrarySetting
from ipyray_runtime.process_state.setting import Absent, KeyedSetting, Setting, encode
from ipyray_runtime.shipping import reducing

ENTRY_POINTS = "ipyray.libraries"

# Libraries change these when they are imported.
SET_BY_IMPORTS: tuple[Setting, ...] = (
    process.ENVIRONMENT,
    process.PATH,
    logs.LOGGING,
    logs.WARNINGS,
)
OF_PYTHON: tuple[Setting, ...] = (
    *SET_BY_IMPORTS,
    process.RECURSION,
    process.FUTURE,
    process.ARGUMENTS,
)


class Catalog:
    """Grows as libraries are imported."""

    def __init__(self) -> None:
        self.settings: dict[str, Setting] = {setting.name: setting for setting in OF_PYTHON}
        self.libraries: list[Library] = []
        self.covered_objects: list[object] = []
        self.covered_packages: set[str] = set()
        self.covered_names: set[str] = set()
        self.on_added: list[Callable[[Setting], None]] = []
        self._waiting = {
            module: [metadata.EntryPoint(module, f"{libraries.__name__}.{file}:LIBRARY", "")]
            for module, file in libraries.FILES.items()
        }
        for entry in metadata.entry_points(group=ENTRY_POINTS):
            self._waiting.setdefault(entry.name, []).append(entry)
        for module in list(self._waiting):
            when_imported(module, functools.partial(self._load, module))

    def current(self) -> list[Setting]:
        """Every setting, with those of compiled modules, whose import no hook sees."""
        for module in [name for name in list(self._waiting) if name in sys.modules]:
            if not _is_being_imported(module):
                self._load(module)
        return list(self.settings.values())

    def _load(self, module: str, imported: object = None) -> None:
        for entry in self._waiting.pop(module, ()):
            if _is_being_imported(entry.module) and entry.module != module and imported:
                # It was imported first, as by a pickle that names one of its functions.
                self._waiting.setdefault(module, []).append(entry)
                watch.waiting.setdefault(entry.module, []).append(lambda _: self._load(module))
                continue
            try:
                library = entry.load()
                settings = [_setting(declared) for declared in library.settings]
            except Exception as error:  # it must not fail the user's import
                warnings.warn(
                    f"ipyray's support for {module} could not be loaded, so its settings do not "
                    f"travel: {type(error).__name__}: {error}",
                    stacklevel=1,
                )
                continue
            self.libraries.append(library)
            for covered in library.covers:
                if isinstance(covered, ModuleType):
                    self.covered_packages.add(covered.__name__)
                elif isinstance(covered, str):
                    self.covered_names.add(covered)
                else:
                    self.covered_objects.append(covered)
            reducing.add_library_reducers(library.reducers)
            for setting in settings:
                self.settings[setting.name] = setting
                for callback in self.on_added:
                    callback(setting)


get = functools.cache(Catalog)


def _is_being_imported(module: str) -> bool:
    return bool(getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False))


def _setting(declared: LibrarySetting) -> Setting:
    def put(key: Any, value: Any) -> None:
        if value is not Absent.KEY:
            declared.write(key, value)
        elif declared.remove:
            declared.remove(key)

    if declared.seed:
        return Generator(declared.name, declared.read, put, declared.seed)
    return KeyedSetting(declared.name, declared.read, put, declared.returns)


def pack(name: str, value: object, namespace: dict[str, Any]) -> bytes:
    """The bytes of a snapshot or of a change."""
    if name == registrations.GYMNASIUM:
        return registrations.pack(value, namespace)
    return encode(value)


def unpack(name: str, data: bytes, namespace: dict[str, Any]) -> Any:
    if name == registrations.GYMNASIUM:
        return registrations.unpack(data, namespace)
    return pickle.loads(data)
