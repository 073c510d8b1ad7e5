"""The kernel's side: the edits that go with a cell, and the imports that a worker must repeat."""

import ast
import functools
import sys
import types
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ipyray_runtime.ipython import running_shell
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import sources
from ipyray_runtime.process_state.edits import owners, rules, sending
from ipyray_runtime.process_state.edits.adoption import Adoption
from ipyray_runtime.process_state.edits.owners import MACHINERY, USER
from ipyray_runtime.process_state.edits.tables import (
    SIGNALS,
    ModuleEdit,
    ModuleTable,
    Whole,
    is_code,
    label_of,
)
from ipyray_runtime.process_state.edits.watcher import ModuleWatcher
from ipyray_runtime.process_state.secrets import is_credential, stand_in
from ipyray_runtime.process_state.setting import Absent
from ipyray_runtime.shipping.analysis import subclasses
from ipyray_runtime.shipping.extras import Extra
from ipyray_runtime.shipping.reducing import ATOMS

# The name of `Imports` among the settings.
IMPORTS = "imports"


class Imports(NamedTuple):
    """What a worker needs in order to see modules as the notebook does."""

    packages: tuple[str, ...]
    assigned: tuple[str, ...]
    # By a package: the modules to import once it has been.
    following: dict[str, tuple[str, ...]]


class KernelEdits(ModuleWatcher):
    def __init__(self) -> None:
        super().__init__()
        self._affecting: dict[str, dict[str, None]] = {}  # by package: the imports that changed it
        self._imports: tuple[object, Imports] | None = None
        self.lists_subclasses = False  # whether a local module does
        self._told: set[str] = set()
        self._held_by_local: dict[int, tuple[Any, ...]] = {}
        self._imported_after = functools.lru_cache(maxsize=1)(self._find_imported_after)
        shell: Any = running_shell()
        if shell is not None:
            shell.ast_transformers.append(self)
            for cell in shell.history_manager.input_hist_parsed if shell.history_manager else ():
                self.words.add_source(cell)
        elif script := getattr(sys.modules["__main__"], "__file__", None):
            with suppress(OSError):
                self.words.add_source(Path(script).read_bytes())
        self.settle()

    def visit(self, tree: Any) -> Any:
        """IPython calls it before each cell, which may import a package and patch it at once."""
        match tree.body:
            case [ast.Expr(ast.Call(ast.Attribute(_, "run_cell_magic")))]:
                return tree  # its code comes here by itself
        version = self.words.version
        self.words.visit(tree)
        if version != self.words.version:
            self.settle()
        return tree

    def extras(self, sent: Container[int]) -> list[Extra]:
        """Call `settle` first. `sent` has the ids of what the cell's variables hold."""
        if not self.edited and not self._held_by_local:
            return []
        with self.lock:
            entries = list(self.edits())
            secret = list(filter(_is_secret, entries))
            extras = sending.extras_of((it for it in entries if it not in secret), self._left)
            # A module's model or array has gone by value, and takes the place of the worker's.
            held = [it for key, it in self._held_by_local.items() if key in sent]
        edits = [ModuleEdit(table.place, key, _stand_in(table, key)) for table, key in secret]
        edits += (ModuleEdit(place[:-1], place[-1], obj) for place, obj in held)
        return [Extra(label_of(*it[:2]), (True, [it]), lambda _: []) for it in edits] + extras

    def credentials(self) -> list[ModuleEdit]:
        with self.lock:
            return [sending.edit_of(*entry) for entry in self.edits() if _is_secret(entry)]

    def deliberate(self, packages: Container[str]) -> dict[str, Any]:
        """The values of the edits that are part of a sweep's identity, by their labels."""
        with self.lock:
            return {
                label_of(table.place, key): table.value(key)
                for table, key in self.edits()
                if table.edits[key].deliberate and table.package in packages
                if table.place != SIGNALS and not _is_secret((table, key))
            }

    def apply(self, returned: Iterable[tuple[bool, list[ModuleEdit]]]) -> list[str]:
        """Make the edits that a cell made on its worker. Returns notes."""
        notes = []
        for deliberate, edits in returned:
            for edit in edits:
                try:
                    self.put(edit, deliberate=deliberate)
                except Exception as error:
                    notes.append(
                        f"The change to {label_of(edit.place, edit.key)} could not be repeated in "
                        f"the notebook ({type(error).__name__}: {error})."
                    )
        return notes

    def imports(self) -> Imports:
        """The same object for as long as nothing in it changes."""
        counts = sum(map(len, self._affecting.values())), len(self.packages), len(sys.modules)
        if self._imports is None or self._imports[0] != (self.words.version, counts):
            with self.lock:
                names = self.words.imported_modules()
                following = {package: list(it) for package, it in self._affecting.items()}
                for name in names:
                    if "." in name and (package := name.partition(".")[0]) not in MACHINERY:
                        following.setdefault(package, []).append(name)
                wanted = {
                    package: tuple(it for it in dict.fromkeys(modules) if it in sys.modules)
                    for package, modules in following.items()
                }
                found = Imports((*sorted(self.packages),), (*sorted(self.words.assigned),), wanted)
            self._imports = (self.words.version, counts), found
        return self._imports[1]

    def _left(self, entries: sending.Entries, label: str, reason: str) -> list[str]:
        for table, key in entries:
            if key in table.edits and not table.edits[key].deliberate:
                table.absorb(key, table.value(key))  # so as not to try it for each cell
        note = f"The notebook's change to {label} does not reach workers: {reason}"
        note += " Make it in a `%%remote --setup` cell."
        if note in self._told:
            return []
        self._told.add(note)
        return [note]

    def changed_by_import(self, module: str, table: ModuleTable, value: Any) -> None:
        package, spec = module.partition(".")[0], sources.spec_of(sys.modules.get(module))
        if spec is not None and sources.is_local(spec):
            counts = table.place[0] != module
        else:
            named = package != table.package and package in self.words.packages - MACHINERY
            counts = named and package in owners.packages_in(value)
        if counts:
            self._affecting.setdefault(table.package, {})[module] = None

    def adopted(self, name: str, adoption: Adoption, *, late: bool) -> None:
        if adoption.tables and adoption.tables[0].local:
            with suppress(OSError):
                source = Path(sys.modules[name].__file__ or "").read_bytes()
                self.words.add_source(source)
                self.lists_subclasses |= subclasses.METHOD.encode() in source
            self._held_by_local = {
                id(obj): (place, obj)
                for each in self.adoptions.values()
                if each.tables and each.tables[0].local
                for place, obj in each.held_objects()
            }
        later = self._imported_after(name.partition(".")[0], len(sys.modules), self.words.version)
        for table in adoption.tables if late or later else ():
            for key, value in list(table.base.items()):
                if not rules.is_bookkeeping(table, key, value):
                    self._look_back(table, key, value, later, late=late)

    def _find_imported_after(self, package: str, *_: int) -> set[str]:
        """Of the user's libraries. Python moves each module to the end as its import ends."""
        candidates = self.words.packages - MACHINERY - sys.stdlib_module_names - {package}
        order = [name for name in list(sys.modules) if name in candidates or name == package]
        return set(order[order.index(package) + 1 :]) if package in order else set()

    def _look_back(
        self, table: ModuleTable, key: Any, value: Any, later: set[str], late: bool
    ) -> None:
        """Find what was done to a module before it was watched, by the values that it has."""
        assigned = (rules.last_name(table), key) in self.words.assigned_on
        if late and assigned and table.has_attributes and not _is_own_code(table, key, value):
            self._record_late(table, key, value)
        elif type(value) not in ATOMS and key is not Whole.ITEMS and is_code(value):
            is_function = type(value) is types.FunctionType
            packages = owners.packages_in(value, 0 if is_function else 1)
            users = USER in packages and (not table.local or _is_notebooks(value))
            by_helper = is_function and packages & later and "<locals>" in value.__qualname__
            if late and (users or by_helper):
                self._record_late(table, key, value)
            else:
                for package in packages & later:
                    self._affecting.setdefault(table.package, {})[package] = None

    def _record_late(self, table: ModuleTable, key: Any, value: Any) -> None:
        verdict = self.rules.judge(table, key, value)
        if verdict is not rules.Verdict.LIBRARYS:
            table.absorb(key, Absent.KEY)  # what it was is not known
            self.record(table, key, value, verdict is rules.Verdict.DELIBERATE)


def _is_own_code(table: ModuleTable, key: Any, value: Any) -> bool:
    """Then the assignment has yet to run."""
    is_compiled = type(value) is types.BuiltinFunctionType
    is_own = is_compiled or (is_code(value) and owners.package_of(value) == table.package)
    return is_own and getattr(value, "__name__", None) == key


def _is_notebooks(value: Any) -> bool:
    return getattr(value, "__module__", None) == "__main__"


def _is_secret(entry: tuple[ModuleTable, Any]) -> bool:
    table, key = entry
    named = any(is_credential(step, "text") for step in table.place[1:])
    return is_credential(key, table.value(key), named=named)


def _stand_in(table: ModuleTable, key: Any) -> Any:
    missing = stand_in(label_of(table.place, key))
    return [missing] if key is Whole.ITEMS else missing
