"""One module, class, instance or container, as it was imported and as it has been edited."""

import collections
import enum
import operator
import signal
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.setting import Absent
from ipyray_runtime.shipping import held, reducing
from ipyray_runtime.shipping.held import Place
from ipyray_runtime.shipping.lookup import contents_of, is_importable, originals
from ipyray_runtime.shipping.reducing import ATOMS

SIGNALS: Place = ("signal", "handlers")
# A longer list or set is watched by its length alone.
MAX_COMPARED = 10_000


# Their lengths no longer tell enough.
shared_lists: list["ModuleTable"] = []


class Whole(enum.Enum):
    """The one key of a list or set."""

    ITEMS = 0


class ModuleEdit(NamedTuple):
    """`value` is `Absent.KEY` for a deletion."""

    place: Place
    key: Any
    value: Any


class Edited(NamedTuple):
    """An entry's value since its edit. A deliberate edit is one that the user's code spells out."""

    value: Any
    deliberate: bool


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in ATOMS and one == other)


def is_code(value: Any) -> bool:
    cls = type(value)
    return issubclass(cls, type) or callable(value) or hasattr(cls, "__get__")


class ModuleTable:
    """The attributes of a module, class or instance, or the items of a dict."""

    __slots__ = ("base", "drifted", "edits", "live", "local", "owner", "place", "shared")

    def __init__(self, place: Place, owner: Any, *, local: bool, late: bool) -> None:
        self.place = place
        self.owner = owner
        self.live = contents_of(owner)
        self.base = self.current()
        self.edits: dict[Any, Edited] = {}
        self.local = local
        # Whether it may differ from what a fresh import gives, in ways that are no edits.
        self.drifted = late
        self.shared = False

    @property
    def package(self) -> str:
        return str(self.place[0]).partition(".")[0]

    @property
    def is_definition(self) -> bool:
        return issubclass(type(self.owner), (type, types.ModuleType))

    @property
    def has_attributes(self) -> bool:
        return self.live is not self.owner and type(self.owner) is not types.MappingProxyType

    def current(self) -> dict[Any, Any]:
        return self.live.copy() if type(self.live) is dict else dict(dict.items(self.live))

    def same(self, one: Any, other: Any) -> bool:
        return is_same(one, other)

    def original(self, key: Any) -> Any:
        return self.base.get(key, Absent.KEY)

    def value(self, key: Any) -> Any:
        return self.edits[key].value if key in self.edits else self.original(key)

    def changes(self) -> dict[Any, Any]:
        """The entries that differ from what is on record, with their new values."""
        now, base = self.current(), self.base
        alike = len(now) == len(base) and all(map(operator.is_, now.values(), base.values()))
        if alike and not self.edits and all(map(operator.is_, now, base)):
            return {}
        now |= dict.fromkeys((base.keys() | self.edits.keys()) - now.keys(), Absent.KEY)
        return {key: it for key, it in now.items() if not self.same(it, self.value(key))}

    def record(self, key: Any, value: Any, *, deliberate: bool) -> None:
        """Take a change for an edit."""
        original = self.original(key)
        if self.same(value, original):
            self._forget(key)
            return
        self.edits[key] = Edited(value, deliberate)
        if self.has_attributes and original is not Absent.KEY:
            originals[id(self.owner), key] = original
            if is_code(original):  # for good: its name may find the patch on either side
                held.holdings.setdefault(id(original), Fixed((*self.place, key), original))

    def absorb(self, key: Any, value: Any) -> None:
        """Take a change for the library's own."""
        self._forget(key)
        self.drifted = True
        if value is Absent.KEY:
            self.base.pop(key, None)
        else:
            self.base[key] = value

    def _forget(self, key: Any) -> None:
        if self.edits.pop(key, None):
            originals.pop((id(self.owner), key), None)

    def write(self, key: Any, value: Any) -> None:
        # A class has a cache of its attributes, and an OrderedDict a list of its keys.
        if issubclass(type(self.owner), type):
            if value is not Absent.KEY:
                type.__setattr__(self.owner, key, value)
            elif key in self.live:
                type.__delattr__(self.owner, key)
            return
        base: Any = collections.OrderedDict
        base = base if isinstance(self.live, base) else dict
        if value is Absent.KEY:
            base.pop(self.live, key, None)
        else:
            base.__setitem__(self.live, key, value)
        if type(self.owner) is types.MappingProxyType:  # of a `singledispatch` function
            held.find(self.place[:-1])._clear_cache()

    def share(self) -> None:
        for table in self._with_children():
            if not table.shared and isinstance(table, ItemsTable):
                shared_lists.append(table)
            table.shared = True

    def travels_as_place(self, *, with_edits: bool) -> bool:
        cls = type(self.owner)
        if cls not in (dict, list, set) and not (reducing.is_plain(cls) and is_importable(cls)):
            return False
        if self.has_attributes and cls is not types.SimpleNamespace and self._is_sentinel():
            return True
        tables = self._with_children()
        if not with_edits or any(it.drifted or not it._sees_all() for it in tables):
            return False
        self.share()
        return True

    def _is_sentinel(self) -> bool:
        unchanged = not (self.drifted and self.base) and not self.edits and not self.changes()
        return unchanged and ATOMS.issuperset(map(type, self.base.values()))

    def _with_children(self) -> list["ModuleTable"]:
        found = {id(self.owner): self}
        waiting = [self]
        for table in waiting:
            for key in map(id, table.held_values()):
                if key not in found and isinstance(child := held.holdings.get(key), ModuleTable):
                    found[key] = child
                    waiting.append(child)
        return waiting

    def held_values(self) -> Iterable[Any]:
        return self.base.values()

    def _sees_all(self) -> bool:
        """Whether no change could escape, as one to an array would. Users change their own."""
        return not self.local or all(map(_is_watched, self.held_values()))


def _is_watched(value: Any) -> bool:
    cls: type = type(value)
    if cls in ATOMS or id(value) in held.holdings:
        return True
    if issubclass(cls, tuple | frozenset):
        return all(map(_is_watched, value))
    return reducing.is_immutable(cls) or issubclass(cls, (type, types.FunctionType))


class ItemsTable(ModuleTable):
    """A list or a set, which is edited as a whole."""

    __slots__ = ()

    def current(self) -> dict[Any, Any]:
        return {Whole.ITEMS: list(self.live)}

    def same(self, one: Any, other: Any) -> bool:
        return len(one) == len(other) and (
            all(map(operator.is_, one, other)) or all(map(is_same, one, other))
        )

    def write(self, key: Any, value: Any) -> None:
        self.live.clear()
        (self.live.extend if type(self.live) is list else self.live.update)(value)

    def held_values(self) -> Iterable[Any]:
        items: list[Any] = self.base[Whole.ITEMS]
        return items

    def _sees_all(self) -> bool:
        return len(self.live) <= MAX_COMPARED and super()._sees_all()


class SignalTable(ModuleTable):
    """The handlers of signals, but for the two by which ipyray and Ray end a run."""

    __slots__ = ()
    _NUMBERS = sorted(set(map(int, signal.valid_signals())) - {signal.SIGINT, signal.SIGTERM})

    def __init__(self) -> None:
        super().__init__(SIGNALS, {}, local=False, late=True)

    def current(self) -> dict[Any, Any]:
        handlers = map(signal._signal.getsignal, self._NUMBERS)  # type: ignore[attr-defined]
        return dict(zip(self._NUMBERS, handlers, strict=True))

    def write(self, key: Any, value: Any) -> None:
        with suppress(ValueError, OSError):  # only the main thread may
            handler = signal.Handlers(value or 0) if value in (None, 0, 1) else value
            signal.signal(key, handler)


class Fixed(NamedTuple):
    """An object with nothing in it to watch: a sentinel, or a function that has been replaced."""

    place: Place
    obj: Any

    def travels_as_place(self, *, with_edits: bool) -> bool:
        return True

    def share(self) -> None:
        pass


def label_of(place: Place, key: Any) -> str:
    if place == SIGNALS:
        return f"the handler of {signal.Signals(key).name if key in list(signal.Signals) else key}"
    steps = place if key is Whole.ITEMS else (*place, key)
    names = (getattr(step, "__name__", step) for step in steps)
    return f"`{'.'.join(map(str, names))}`"
