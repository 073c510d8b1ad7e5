"""Decides whether a change in a module is the user's doing, and so has to travel."""

import dis
import enum
import functools
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from ipyray_runtime.process_state import catalog
from ipyray_runtime.process_state.edits import owners
from ipyray_runtime.process_state.edits.owners import MACHINERY, USER
from ipyray_runtime.process_state.edits.tables import SIGNALS, ModuleTable, Whole, is_code
from ipyray_runtime.process_state.edits.vocabulary import Vocabulary
from ipyray_runtime.process_state.setting import Absent
from ipyray_runtime.shipping import held
from ipyray_runtime.shipping.lookup import is_importable
from ipyray_runtime.shipping.types.functions import nested_code

# Python sets these as it is used.
_BOOKKEEPING = frozenset(
    {"__slotnames__", "__warningregistry__", "__annotations__", "__abstractmethods__", "_abc_impl"}
    | {"__builtins__", "__spec__", "__loader__", "__cached__", "__file__", "__path__", "__doc__"}
)
_SETTER = re.compile(r"_*(set|enable|disable|use|config|register|unregister|add|update|reset)")
# A record of what this process has done or computed, which another has not.
_RECORD = re.compile(r"init|load|start|ready|connect|registered|patched|import|warn|seen|done")


class Verdict(enum.Enum):
    LIBRARYS = 0  # it stays in its process
    INCIDENTAL = 1  # it travels if it is small, and is no part of a sweep's identity
    DELIBERATE = 2


def is_bookkeeping(table: ModuleTable, key: Any, value: Any) -> bool:
    if not table.has_attributes:
        return False
    submodule = sys.modules.get(f"{table.place[0]}.{key}", Absent)
    return key in _BOOKKEEPING or (len(table.place) == 1 and submodule is value)


class Rules:
    def __init__(self, words: Vocabulary, tables: dict[str, list[ModuleTable]]) -> None:
        self._words = words
        self._tables = tables
        self._functions: dict[str, tuple[int, dict[str, list[types.CodeType]]]] = {}

    def judge(self, table: ModuleTable, key: Any, value: Any) -> Verdict:
        if is_bookkeeping(table, key, value) or _is_covered(table, key):
            return Verdict.LIBRARYS
        new = _new_items(table, key, value)
        packages = set[str]().union(*map(owners.packages_in, new))
        if USER not in packages and not packages.isdisjoint(MACHINERY):
            return Verdict.LIBRARYS
        if table.place == SIGNALS:
            return Verdict.LIBRARYS if packages and USER not in packages else Verdict.DELIBERATE
        if self.is_assigned(table, key):
            return Verdict.DELIBERATE
        covered = catalog.get().covered_packages
        if table.package in covered or not packages.isdisjoint(covered):
            return Verdict.LIBRARYS
        plain = table.local or USER in packages or all(map(owners.is_data, new))
        if table.shared or (plain and self._is_set(table, key, value)):
            return Verdict.DELIBERATE
        if USER in packages and self._is_registered(table, new):
            return Verdict.DELIBERATE
        stored = plain and not _is_record(table, key, value) and self._is_stored(table, key)
        if table.local or stored or self._is_foreign_patch(table, key, value, packages):
            return Verdict.INCIDENTAL
        return Verdict.LIBRARYS

    def is_assigned(self, table: ModuleTable, key: Any) -> bool:
        if not table.has_attributes:
            return False
        computed = (last_name(table), "*") in self._words.assigned_on and key[:1] != "_"
        return computed or key in self._words.assigned

    def _is_set(self, table: ModuleTable, key: Any, value: Any) -> bool:
        """By a setter that the user's code calls, or in a container or object that it names."""
        if _is_record(table, key, value):
            return False
        names = _names_of(table, key)
        if not table.is_definition and not names.isdisjoint(self._words.mentioned):
            return True
        setters = self._called(table.package, filter(_SETTER.match, self._words.called), depth=1)
        return any(not names.isdisjoint(_mentioned_by(code)) for code in setters)

    def _is_registered(self, table: ModuleTable, new: list[Any]) -> bool:
        """For a value with the user's code in it, which a library may also just be using."""
        if table.is_definition:
            is_class = issubclass(type(table.owner), type)
            return all(_is_definition(it) or (is_class and hasattr(it, "__get__")) for it in new)
        names = _names_of(table, None)
        if table.has_attributes or any("cache" in name.lower() for name in names):
            return False
        if all(map(_is_definition, new)) and any(name[0] != "_" for name in names):
            return True
        called = self._called(table.package, self._words.called, depth=0)
        return any(not names.isdisjoint(_mentioned_by(code)) for code in called)

    def _is_stored(self, table: ModuleTable, key: Any) -> bool:
        """By any function that the user's code calls itself."""
        called = self._called(table.package, self._words.called, depth=0)
        return table.has_attributes and any(key in _stored_by(code) for code in called)

    def _is_foreign_patch(
        self, table: ModuleTable, key: Any, value: Any, packages: set[str]
    ) -> bool:
        """Code that one of the user's libraries has put into another, as `tqdm.pandas()` does."""
        foreign = (packages & self._words.packages) - sys.stdlib_module_names - {table.package}
        if not (foreign and table.is_definition and is_code(value)):
            return False
        # A module that imports something only when it needs it has not been patched.
        fills_in = (
            any(table.original(key) is it for it in (None, Absent.KEY)) and len(table.place) == 1
        )
        return not (fills_in and hasattr(value, "__qualname__") and is_importable(value))

    def _called(self, package: str, names: Iterable[str], *, depth: int) -> list[types.CodeType]:
        """The package's functions of these names, and those that they call."""
        functions = self._functions_of(package)
        found = [code for name in list(names) for code in functions.get(name, ())]
        if depth:
            inner = set[str]().union(*map(_mentioned_by, found))
            found += self._called(package, filter(_SETTER.match, inner), depth=depth - 1)
        return found

    def _functions_of(self, package: str) -> dict[str, list[types.CodeType]]:
        tables = self._tables.get(package, [])
        done, functions = self._functions.get(package, (0, {}))
        for table in tables[done:]:
            for name, value in table.base.items() if table.is_definition else ():
                for function in _unwrapped(value):
                    functions.setdefault(name, []).append(function.__code__)
        self._functions[package] = len(tables), functions
        return functions

    def forget_functions(self, package: str) -> None:
        self._functions.pop(package, None)


def last_name(table: ModuleTable) -> str:
    return str(table.place[-1]).rpartition(".")[2]


def _names_of(table: ModuleTable, key: Any) -> set[str]:
    """The names by which code reaches an entry."""
    if table.is_definition:
        return {key}
    return {step for step in table.place[1:] if isinstance(step, str) and step}


def _is_covered(table: ModuleTable, key: Any) -> bool:
    """Whether a setting carries it."""
    if len(table.place) == 1 and f"{table.place[0]}.{key}" in catalog.get().covered_names:
        return True
    covered = (held.holdings.get(id(it)) for it in catalog.get().covered_objects)
    places = [it.place for it in covered if it]
    return any(table.place[: len(place)] == place for place in places)


def _is_record(table: ModuleTable, key: Any, value: Any) -> bool:
    if not table.is_definition and "cache" in last_name(table).lower():
        return True
    return value is True and type(key) is str and _RECORD.search(key.lower()) is not None


def _is_definition(value: Any) -> bool:
    return issubclass(type(value), (type, types.FunctionType))


def _new_items(table: ModuleTable, key: Any, value: Any) -> list[Any]:
    if key is Whole.ITEMS:
        old = set(map(id, table.original(key)))
        return [item for item in value if id(item) not in old]
    return [] if value is Absent.KEY else [value]


def _unwrapped(value: Any) -> Iterator[types.FunctionType]:
    value = value.__func__ if type(value) in (staticmethod, classmethod) else value
    for _ in range(4):
        if type(value) is not types.FunctionType:
            return
        yield value
        value = getattr(value, "__wrapped__", None)


@functools.lru_cache(maxsize=4096)
def _mentioned_by(code: types.CodeType) -> frozenset[str]:
    return frozenset(name for part in nested_code(code) for name in part.co_names)


@functools.lru_cache(maxsize=4096)
def _stored_by(code: types.CodeType) -> frozenset[str]:
    """Not what a method stores: that is its object's own business."""
    if code.co_varnames[:1] == ("self",):
        return frozenset()
    steps = (step for part in nested_code(code) for step in dis.get_instructions(part))
    return frozenset(it.argval for it in steps if it.opname in ("STORE_GLOBAL", "STORE_ATTR"))
