"""Watches imports, so that a library is set up when a cell imports it and not before."""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any


class _Watch:
    """The first finder on `sys.meta_path`. It asks the others, and notes what they find."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
        # Each may change the spec that was found, or give another. It is told of a reload.
        self.inspectors: list[Callable[[str, ModuleSpec | None, bool], ModuleSpec | None]] = []
        self.around_outermost: Callable[[], contextlib.AbstractContextManager[None]] | None = None
        self._thread = threading.local()

    def install(self) -> None:
        if sys.meta_path[0] is not self:
            sys.meta_path[:] = [self, *(other for other in sys.meta_path if other is not self)]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another library's finder may ask every finder in its turn, as this one does.
        asked: set[str] = vars(self._thread).setdefault("asked", set())
        if name in asked:
            return None
        asked.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            found = (finder.find_spec(name, path, target) for finder in finders)
            spec = next((spec for spec in found if spec is not None), None)
        finally:
            asked.discard(name)
        for inspect in self.inspectors:
            spec = inspect(name, spec, target is not None)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            outermost = self.around_outermost and not getattr(self._thread, "importing", False)
            if outermost or name in self.waiting:
                self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        # The loader belongs to this one module. It keeps its class, which libraries look at.
        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            if self.around_outermost is None or getattr(self._thread, "importing", False):
                loader.exec_module(module)
            else:
                self._thread.importing = True
                try:
                    with self.around_outermost():
                        loader.exec_module(module)
                finally:
                    self._thread.importing = False
            for callback in self.waiting.pop(loader.name, ()):
                callback(sys.modules.get(loader.name, module))

        loader.exec_module = exec_module


watch = _Watch()


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` once, as soon as the module has been imported: now, if it has."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        watch.install()
        watch.waiting.setdefault(name, []).append(callback)
