"""The worker's side: makes the notebook's edits for a run, and undoes them and the run's own."""

import importlib
import signal
import sys
import threading
from collections.abc import Container, Iterable
from typing import Any

from ipyray_runtime.log import logger, suppress
from ipyray_runtime.process_state.edits import sending
from ipyray_runtime.process_state.edits.adoption import Adoption, is_cached
from ipyray_runtime.process_state.edits.in_kernel import Imports
from ipyray_runtime.process_state.edits.tables import ModuleEdit, ModuleTable, label_of
from ipyray_runtime.process_state.edits.watcher import ModuleWatcher
from ipyray_runtime.shipping.extras import Extra


class WorkerEdits(ModuleWatcher):
    """An edit waits until its package is imported, so that a cell loads only what it uses."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []
        self._imports: Imports | None = None
        self._to_import: dict[str, tuple[str, ...]] = {}
        self._waiting: dict[str, list[ModuleEdit]] = {}
        self._received: dict[tuple[ModuleTable, Any], Any] = {}
        self._own: set[tuple[ModuleTable, Any]] = set()
        self._caches: dict[str, list[Any]] = {}  # of local modules' functions
        self._catching_up = threading.local()

    def follow(self, imports: Imports) -> None:
        if imports is not self._imports:
            self._imports, self._to_import = imports, dict(imports.following)
            self.words.assigned.update(imports.assigned)
            self.words.packages.update(imports.packages)
            self.settle()
        self.after_import()

    def receive(self, edits: Iterable[ModuleEdit], *, lasting: bool) -> None:
        """Take on all of the notebook's edits. An actor keeps what it has itself changed."""
        if lasting:
            self.settle()
        with self.lock:
            for (table, key), value in self._received.items():
                if table.same(table.value(key), value):
                    self._undo(table, key)
            self._received, self._waiting = {}, {}
            self._own = set(self.edits()) if lasting else set()
            for edit in edits:
                self._waiting.setdefault(edit.place[0].partition(".")[0], []).append(edit)
        self.after_import()

    def after_import(self) -> None:
        if not (self._to_import or self._waiting) or vars(self._catching_up):
            return
        self._catching_up.now = True
        try:
            while ready := [it for it in (*self._to_import, *self._waiting) if it in sys.modules]:
                for module in self._to_import.pop(ready[0], ()):
                    with suppress(Exception):  # this node lacks it, and the cell may not need it
                        importlib.import_module(module)
                for edit in self._waiting.pop(ready[0], ()):
                    self._make(edit)
        finally:
            del self._catching_up.now

    def _make(self, edit: ModuleEdit) -> None:
        try:
            entry = self.table_at(edit.place), edit.key
            if entry not in self._own:
                self.put(edit)
                self._received[entry] = entry[0].value(edit.key)
        except Exception as error:
            logger.exception("an edit could not be made")
            self.notes.append(
                f"The notebook's change to {label_of(edit.place, edit.key)} could not be made on "
                f"the worker ({type(error).__name__}: {error})."
            )

    def made_by_run(self, _: Container[int]) -> list[Extra]:
        """Call `settle` first."""
        with self.lock:
            entries = [
                (table, key)
                for table, key in dict.fromkeys([*self.edits(), *self._received])
                if (table, key) not in self._received
                or not table.same(table.value(key), self._received[table, key])
            ]
            return sending.extras_of(entries, _left_behind)

    def in_force(self) -> list[ModuleEdit]:
        self.settle()
        with self.lock:
            waiting = (edit for edits in self._waiting.values() for edit in edits)
            return [*waiting, *(sending.edit_of(*entry) for entry in self.edits())]

    def undo_all(self) -> None:
        """Call `settle` first."""
        with self.lock:
            self._received, self._waiting = {}, {}
            for table, key in self.edits():
                self._undo(table, key)
        signal.setitimer(signal.ITIMER_REAL, 0)  # with its handler gone, an alarm would kill
        for caches in self._caches.values():
            for cached in caches:
                cached.cache_clear()

    def _undo(self, table: ModuleTable, key: Any) -> None:
        table.write(key, table.original(key))
        table.record(key, table.original(key), deliberate=False)

    def before_judging(self) -> None:
        self.words.add_arrived()

    def adopted(self, name: str, adoption: Adoption, *, late: bool) -> None:
        if caches := [value for _, value in adoption.others if is_cached(value)]:
            self._caches[name] = caches


def _left_behind(_: sending.Entries, label: str, reason: str) -> list[str]:
    return [f"The change to {label} was left behind: {reason}"]
