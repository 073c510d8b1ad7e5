"""Watches imports, so that a library is set up when a cell imports it and not before."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Protocol


class ImportObserver(Protocol):
    def observes(self) -> bool:
        """Whether `around` is wanted for an import that this thread begins now."""

    def around(self, spec: ModuleSpec) -> contextlib.AbstractContextManager[None]: ...


class _Finder:
    """The first finder on `sys.meta_path`. It asks the others, and notes what they find."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
        # Each may change the spec that was found, or give another. It is told of a reload.
        self.inspectors: list[Callable[[str, ModuleSpec | None, bool], ModuleSpec | None]] = []
        self.around_outermost: Callable[[], contextlib.AbstractContextManager[None]] | None = None
        self.observer: ImportObserver | None = None

    def install(self) -> None:
        if sys.meta_path[0] is not self:
            sys.meta_path[:] = [self, *(other for other in sys.meta_path if other is not self)]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another library's finder may ask every finder in its turn, as this one does.
        asked: set[str] = vars(_thread).setdefault("asked", set())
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
            outermost = self.around_outermost and not is_importing()
            if outermost or name in self.waiting or (self.observer and self.observer.observes()):
                # The loader belongs to this one module. It keeps its class, which libraries check.
                vars(spec.loader)["exec_module"] = functools.partial(_execute, spec.loader)
        return spec


watch = _Finder()
_thread = threading.local()


def is_importing() -> bool:
    """Whether this thread is inside an import. Only a worker follows that."""
    return bool(getattr(_thread, "importing", False))


def _execute(loader: SourceFileLoader, module: ModuleType) -> None:
    vars(loader).pop("exec_module", None)
    with contextlib.ExitStack() as stack:
        if watch.observer and watch.observer.observes() and module.__spec__:
            stack.enter_context(watch.observer.around(module.__spec__))
        if watch.around_outermost is None or is_importing():
            loader.exec_module(module)
        else:
            try:
                _thread.importing = True
                with watch.around_outermost():
                    loader.exec_module(module)
            finally:
                _thread.importing = False
        for callback in watch.waiting.pop(loader.name, ()):
            callback(sys.modules.get(loader.name, module))


# `warnings` skips frames with such a name, so a module's warning still names who imported it.
_execute.__code__ = _execute.__code__.replace(co_filename="<ipyray: importlib._bootstrap>")


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback` once, as soon as the module has been imported: now, if it has."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        watch.install()
        watch.waiting.setdefault(name, []).append(callback)
