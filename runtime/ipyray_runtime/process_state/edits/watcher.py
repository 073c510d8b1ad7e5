"""Follows the modules of this process, and keeps the user's edits apart from all other changes."""

import contextlib
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from ipyray_runtime.import_hooks import watch
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import catalog, sources
from ipyray_runtime.process_state.edits import rules
from ipyray_runtime.process_state.edits.adoption import Adoption
from ipyray_runtime.process_state.edits.owners import MACHINERY, packages_in
from ipyray_runtime.process_state.edits.rules import Rules, Verdict
from ipyray_runtime.process_state.edits.tables import (
    MAX_COMPARED,
    SIGNALS,
    ItemsTable,
    ModuleEdit,
    ModuleTable,
    SignalTable,
    shared_lists,
)
from ipyray_runtime.process_state.edits.versions import Versions
from ipyray_runtime.process_state.edits.vocabulary import Vocabulary
from ipyray_runtime.shipping import held
from ipyray_runtime.shipping.held import Place


class ModuleWatcher:
    """Watches local modules, and the packages that the user's code or an outermost import names.

    No code of a library's runs under its lock, which imports on any thread take.
    """

    def __init__(self) -> None:
        self.words = Vocabulary()
        self.lock = threading.RLock()
        self.packages: set[str] = set()
        self.edited: dict[ModuleTable, None] = {}
        self.adoptions: dict[str, Adoption] = {}  # by module
        self.by_package: dict[str, list[ModuleTable]] = {}
        self.rules = Rules(self.words, self.by_package)
        self._signals = SignalTable()
        self._known: dict[int, ModuleTable] = {id(self._signals.owner): self._signals}
        self._versions = Versions[ModuleTable]()
        self._polled: list[ModuleTable] = []  # whose versions do not show every change
        self._seen: set[str] = set()
        self._unwatched: dict[str, list[str]] = {}
        self._module_count = 0
        self._thread = threading.local()
        watch.install()
        watch.observer = self

    def before_judging(self) -> None:
        """For a subclass to bring `words` up to date."""

    def adopted(self, name: str, adoption: Adoption, *, late: bool) -> None:
        """For a subclass."""

    def changed_by_import(self, module: str, table: ModuleTable, value: Any) -> None:
        """For a subclass."""

    def after_import(self) -> None:
        """For a subclass: an outermost import has ended."""

    def observes(self) -> bool:
        """An import's changes are its own. Each local module counts apart, and a library whole."""
        stack = self._stack()
        return not stack or stack[-1][1]

    @contextlib.contextmanager
    def around(self, spec: ModuleSpec) -> Iterator[None]:
        stack, package = self._stack(), spec.name.partition(".")[0]
        local = sources.is_local(spec)
        self.settle()
        stack.append((spec.name, local))
        try:
            yield
            with self.lock:
                self._drop(spec.name)
                self._scan()
                if local or package not in sys.stdlib_module_names:
                    self.watch_packages([package])
                self._adopt_new(fresh=spec.name)
        finally:
            stack.pop()
        if not stack:
            self.after_import()

    def settle(self) -> None:
        """Bring the record up to date."""
        with self.lock:
            self._scan()
            self._adopt_new()
            if not self.words.packages <= self.packages:
                self.watch_packages(self.words.packages)

    def watch_packages(self, packages: Iterable[str]) -> None:
        with self.lock:
            for package in set(packages) - self.packages:
                self.packages.add(package)
                for name in self._unwatched.pop(package, ()):
                    self._adopt(name, late=True)

    def put(self, edit: ModuleEdit, *, deliberate: bool = True) -> None:
        table = self.table_at(edit.place)
        with self.lock:
            table.write(edit.key, edit.value)
            self.record(table, edit.key, table.current().get(edit.key, edit.value), deliberate)

    def table_at(self, place: Place) -> ModuleTable:
        """It imports the module if need be."""
        owner = self._signals.owner if place == SIGNALS else held.find(place)
        with self.lock:
            self.watch_packages([place[0].partition(".")[0]])
            self._adopt_new()
            if id(owner) not in self._known:  # the other side has looked deeper
                kind = ItemsTable if type(owner) in (list, set) else ModuleTable
                self._known[id(owner)] = kind(place, owner, local=False, late=True)
            return self._known[id(owner)]

    def record(self, table: ModuleTable, key: Any, value: Any, deliberate: bool) -> None:
        table.record(key, value, deliberate=deliberate)
        self.edited[table] = None

    def edits(self) -> Iterator[tuple[ModuleTable, Any]]:
        self.edited = {table: None for table in self.edited if table.edits}
        return ((table, key) for table in list(self.edited) for key in list(table.edits))

    def _stack(self) -> list[tuple[str, bool]]:
        """The imports that this thread is in, and whether each is local."""
        stack: list[tuple[str, bool]] = vars(self._thread).setdefault("stack", [])
        return stack

    def _scan(self) -> None:
        stack = self._stack()
        for table in dict.fromkeys([*self._versions.changed(), *self._polled, *shared_lists]):
            with suppress(Exception):  # a library's odd object must not fail an import or a cell
                changes = table.changes()
                if changes and not stack:
                    self.before_judging()
                for key, value in changes.items():
                    self._take(table, key, value, stack[-1][0] if stack else "")

    def _take(self, table: ModuleTable, key: Any, value: Any, importing: str) -> None:
        if importing:
            if not rules.is_bookkeeping(table, key, value):
                self.changed_by_import(importing, table, value)
            table.absorb(key, value)
        elif (verdict := self.rules.judge(table, key, value)) is not Verdict.LIBRARYS:
            self.record(table, key, value, verdict is Verdict.DELIBERATE)
        elif key in table.edits and not rules.is_bookkeeping(table, key, value):
            self.record(table, key, value, table.edits[key].deliberate)
        else:
            table.absorb(key, value)
            # Its support makes the patch again, in a process that has imported it.
            for package in catalog.get().covered_packages & packages_in(value):
                self.changed_by_import(package, table, value)

    def _adopt_new(self, fresh: str = "") -> None:
        """`fresh` is the module whose import is just ending."""
        if self._module_count == len(sys.modules) and not fresh:
            return
        self._module_count = len(sys.modules)
        modules = sys.modules.copy()
        new = modules.keys() - self._seen
        for name in [name for name in modules if name in new] if new else ():
            spec = sources.spec_of(modules[name])
            if getattr(spec, "_initializing", False) and name != fresh:
                self._module_count = 0
                continue
            self._seen.add(name)
            package = name.partition(".")[0]
            if package in self.packages or (spec is not None and sources.is_local(spec)):
                self._adopt(name, late=not fresh)
            else:
                self._unwatched.setdefault(package, []).append(name)

    def _adopt(self, name: str, *, late: bool) -> None:
        module, package = sys.modules.get(name), name.partition(".")[0]
        if package in (*MACHINERY, "sys") or not issubclass(type(module), types.ModuleType):
            return
        spec = sources.spec_of(module)
        local = spec is not None and sources.is_local(spec)
        adoption = self.adoptions[name] = Adoption(self._known, name, local=local, late=late)
        if name == "signal":
            self._signals.base = self._signals.current()
            adoption.tables.append(self._signals)
        self.by_package.setdefault(package, []).extend(adoption.tables)
        self._follow(adoption.tables)
        with suppress(Exception):
            self.adopted(name, adoption, late=late)

    def _follow(self, tables: list[ModuleTable]) -> None:
        for table in tables:
            is_list = isinstance(table, ItemsTable)
            if table.place == SIGNALS or (
                is_list and table.local and len(table.live) <= MAX_COMPARED
            ):
                self._polled.append(table)
            else:
                self._versions.add(table, table.live)

    def _drop(self, name: str) -> None:
        """A module has been run again, and its classes and containers are new ones."""
        self._seen.discard(name)
        if (adoption := self.adoptions.pop(name, None)) is None:
            return
        self._scan()
        for table in adoption.tables:
            for key in list(table.edits):
                table.absorb(key, table.value(key))
            self._known.pop(id(table.owner), None)
        for key in [key for key, it in held.holdings.items() if it.place[0] == name]:
            del held.holdings[key]
        gone, package = set(adoption.tables), name.partition(".")[0]
        self.by_package[package] = [it for it in self.by_package[package] if it not in gone]
        self.rules.forget_functions(package)
        self._versions, self._polled = Versions(), []
        for kept in self.adoptions.values():
            self._follow(kept.tables)
