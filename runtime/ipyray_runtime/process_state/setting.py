"""The two shapes of a setting that travels: a table of values, and an ordered list."""

import enum
import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ipyray_runtime.log import ignored, suppress

Values = dict[Any, Any]


class Absent(enum.Enum):
    """In a table of changes, a key that has been removed."""

    KEY = 0


class Setting(Protocol):
    """Part of a process's state."""

    name: str
    returns: bool  # whether a cell's changes to it come back

    def read(self) -> Any:
        """A snapshot that can be compared and pickled."""

    def diff(self, old: Any, new: Any) -> Any:
        """The change from one snapshot to another: false if there is none."""

    def patch(self, snapshot: Any, change: Any) -> Any:
        """The snapshot with the change made to it."""

    def apply(self, change: Any) -> None:
        """Make the change in this process."""

    def become(self, own: Any, notebook: Any) -> Any:
        """Take on the notebook's snapshot over the worker's `own`, and return the result."""

    def settle(self, own: Any, before: Any, notebook: Any) -> Any:
        """After an import: make the notebook's choices win again, and return the new `own`.

        A warm worker does not import a library twice, so what the import set must survive resets.
        """


def same(one: object, other: object) -> bool:
    try:
        return one is other or bool(one == other)
    except (ValueError, TypeError):  # arrays, somewhere inside
        return False


def encode(snapshot: object) -> bytes:
    """Pickle a snapshot or a change, without those of a table's values that cannot be."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(snapshot))
    except (pickle.PicklingError, TypeError, AttributeError):
        if not isinstance(snapshot, dict):
            raise
    kept = {}
    for key, value in snapshot.items():
        with suppress(pickle.PicklingError, TypeError, AttributeError):
            cloudpickle.dumps(value)
            kept[key] = value
    return bytes(cloudpickle.dumps(kept))


@dataclass(eq=False)
class KeyedSetting:
    """A setting made of independent keys. `_put` gets `Absent.KEY` to remove one."""

    name: str
    _read: Callable[[], Values]
    _put: Callable[[Any, Any], object]
    returns: bool = True
    _settled: tuple[object, object, object] = (None, None, None)

    def read(self) -> Values:
        try:
            return self._read()
        except (AttributeError, KeyError):  # a release of the library that keeps them elsewhere
            ignored()
            return {}

    def diff(self, old: Values, new: Values) -> Values:
        if same(old, new):
            return {}
        changed = {key: new[key] for key in new if not same(old.get(key, Absent.KEY), new[key])}
        return changed | {key: Absent.KEY for key in old if key not in new}

    def patch(self, snapshot: Values, change: Values) -> Values:
        return {key: it for key, it in (snapshot | change).items() if it is not Absent.KEY}

    def apply(self, change: Values) -> None:
        for key, value in change.items():
            # The other side may have another version of the library, with other options.
            with suppress(LookupError, ValueError, TypeError, OSError, RecursionError):
                self._put(key, value)

    def become(self, own: Values, notebook: Values | None) -> Values:
        now = self.read()
        settled, for_own, for_notebook = self._settled
        if for_own is own and for_notebook is notebook and same(settled, now):
            return now
        change = self.diff(now, self.patch(own, notebook) if notebook else own)
        if not change:
            self._settled = now, own, notebook
            return now
        self.apply(change)
        return self.read()

    def settle(self, own: Values, before: Values, notebook: Values | None) -> Values:
        change = self.diff(before, self.read())
        if notebook:
            self.apply({key: notebook[key] for key in change if key in notebook})
        return self.patch(own, change)


class Edit(NamedTuple):
    """A change to an ordered list that also makes sense for a list with other members."""

    front: tuple[Hashable, ...]
    back: tuple[Hashable, ...]
    removed: tuple[Hashable, ...]


Members = tuple[Any, ...]


@dataclass(eq=False)
class OrderedSetting:
    """A setting that is a list in which the first match wins."""

    name: str
    read: Callable[[], Members]
    _write: Callable[[Members], None]
    _merge: Callable[[Members, Members], Members]
    returns: bool = True

    def diff(self, old: Members, new: Members) -> Edit | None:
        if old == new:
            return None
        # The last run of old members in their old order stays, and the rest goes around it.
        rank = {member: number for number, member in enumerate(old)}
        start = end = max((at + 1 for at, member in enumerate(new) if member in rank), default=0)
        while start and new[start - 1] in rank:
            if start < end and rank[new[start - 1]] > rank[new[start]]:
                break
            start -= 1
        return Edit(new[:start], new[end:], tuple(member for member in old if member not in new))

    def patch(self, snapshot: Members, change: Edit | None) -> Members:
        if change is None:
            return snapshot
        kept = (member for member in snapshot if member not in change.removed)
        return tuple(dict.fromkeys((*change.front, *kept, *change.back)))

    def apply(self, change: Edit) -> None:
        self._write(self.patch(self.read(), change))

    def become(self, own: Members, notebook: Members | None) -> Members:
        wanted = own if notebook is None else self._merge(own, notebook)
        if wanted == self.read():
            return wanted
        self._write(wanted)
        return self.read()

    def settle(self, own: Members, before: Members, notebook: Members | None) -> Members:
        change = self.diff(before, self.read())
        if change is not None and notebook is not None:
            # The notebook has made the same import, and may have put something in front since.
            front = tuple(member for member in change.front if member not in notebook)
            self._write(self.patch(before, change._replace(front=front)))
        return self.patch(own, change)
