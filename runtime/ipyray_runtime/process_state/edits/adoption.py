"""Makes the tables of a module that has been imported."""

import collections.abc
import enum
import functools
import sys
import types
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.edits import owners
from ipyray_runtime.process_state.edits.tables import Fixed, ItemsTable, ModuleTable
from ipyray_runtime.shipping import held
from ipyray_runtime.shipping.held import Place
from ipyray_runtime.shipping.lookup import contents_of, is_python_class, per_class
from ipyray_runtime.shipping.reducing import ATOMS

# How far below a module, and into how large a container, its objects are followed.
_INSTALLED_DEPTH, _INSTALLED_WIDTH = 3, 100
_LOCAL_DEPTH, _LOCAL_WIDTH = 6, 1000
_CACHED = type(functools.cache(len))
# The standard library's containers are caches, or have settings, except for these.
_STANDARD_REGISTRIES = ("copyreg",)
_STANDARD_HOLDERS = ("SimpleNamespace", "Namespace")


class Adoption:
    """One module's. What is in `known` has a table already."""

    def __init__(
        self, known: dict[int, ModuleTable], name: str, *, local: bool, late: bool
    ) -> None:
        self.tables: list[ModuleTable] = []
        # Of a local module: the objects whose insides are not watched.
        self.others: list[tuple[Place, Any]] = []
        self._known = known
        self._package = name.partition(".")[0]
        self._local, self._late = local, late
        standard = not local and self._package in sys.stdlib_module_names
        self._only_classes = standard and name not in _STANDARD_REGISTRIES
        self._depth = _LOCAL_DEPTH if local else _INSTALLED_DEPTH
        self._width = _LOCAL_WIDTH if local else _INSTALLED_WIDTH
        self._add(ModuleTable, (name,), sys.modules[name])
        scope = contents_of(sys.modules[name])
        held.holdings[id(scope)] = Fixed((name, held.GLOBALS), scope)
        for table in self.tables:
            if len(table.place) <= self._depth and (
                table.is_definition or len(table.base) <= self._width
            ):
                with suppress(Exception):  # an odd object must not fail its library's import
                    self._look_into(table)

    def held_objects(self) -> list[tuple[Place, Any]]:
        """With their places: the objects that may have to travel by value."""
        tables = (it for it in self.tables if held.holdings.get(id(it.owner)) is it)
        return [*((it.place, it.owner) for it in tables), *self.others]

    def _look_into(self, table: ModuleTable) -> None:
        for key, value in table.base.items():
            cls = type(value)
            if cls in ATOMS or id(value) in self._known or type(key) not in (str, int):
                continue
            if cls is types.FunctionType:
                if "_clear_cache" in vars(value) and "registry" in vars(value):  # singledispatch
                    self._add(ModuleTable, (*table.place, key, "registry"), vars(value)["registry"])
            elif not (type(key) is str and key.startswith("__")):
                in_class = issubclass(type(table.owner), type)  # `isinstance` can run its code
                self._adopt((*table.place, key), value, in_class=in_class)

    def _adopt(self, place: Place, value: Any, *, in_class: bool) -> None:
        cls = type(value)
        if issubclass(cls, type):
            own = owners.USER if self._local else self._package
            from_notebook = vars(value).get("__module__") == "__main__"
            if is_python_class(value) and owners.package_of(value) == own and not from_notebook:
                self._add(ModuleTable, place, value)
        elif cls is object:
            held.holdings.setdefault(id(value), Fixed(place, value))
        elif self._only_classes:
            return
        elif cls in (list, set):
            self._add(ItemsTable, place, value)
        elif issubclass(cls, dict) or ((self._local or not in_class) and _holds_state(cls)):
            self._add(ModuleTable, place, value)
        elif self._local and not issubclass(cls, types.ModuleType):
            self.others.append((place, value))

    def _add(self, kind: type[ModuleTable], place: Place, owner: Any) -> None:
        of_python = any(owner is it for it in (sys.modules, sys.path, sys.argv))
        if of_python or id(owner) in self._known or id(owner) in held.holdings:
            return
        table = self._known[id(owner)] = kind(place, owner, local=self._local, late=self._late)
        self.tables.append(table)
        if not table.is_definition and type(owner) is not types.MappingProxyType:
            held.holdings[id(owner)] = table


@per_class
def _holds_state(cls: type) -> bool:
    """Whether instances are such as a module keeps its settings in."""
    if issubclass(cls, (enum.Enum, types.ModuleType, collections.abc.Iterator, _CACHED)):
        return False
    package = owners.package_of(cls)
    if package in sys.stdlib_module_names:
        return cls.__name__ in _STANDARD_HOLDERS
    built_in = next(base for base in cls.__mro__ if not is_python_class(base))
    return built_in is object and package not in owners.MACHINERY and owners.has_plain_dict(cls)


def is_cached(value: Any) -> bool:
    return type(value) is _CACHED
