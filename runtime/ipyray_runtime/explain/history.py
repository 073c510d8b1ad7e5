"""A record's events, indexed for the explainer."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from typing import TypeVar

from ipyray_runtime.record.events import ClusterStopped, ControlSilent, Event, NodeEvent

E = TypeVar("E", bound=Event)
_time = attrgetter("time")


class History:
    def __init__(self, events: Iterable[Event]) -> None:
        self._by_kind: dict[type, list[Event]] = defaultdict(list)
        self._indexes: dict[tuple[type, str], dict[object, list[Event]]] = {}
        stopped = False
        for event in sorted(events, key=_time):
            # A gateway can outlive the stop by a moment, and takes what it sees for deaths.
            stopped |= isinstance(event, ClusterStopped)
            if not (stopped and isinstance(event, NodeEvent | ControlSilent)):
                for kind in type(event).__mro__[:-1]:
                    self._by_kind[kind].append(event)

    def add(self, event: Event) -> None:
        for kind in type(event).__mro__[:-1]:
            insort(self._by_kind[kind], event, key=_time)
        for (kind, field), index in self._indexes.items():
            if isinstance(event, kind):
                insort(index[getattr(event, field)], event, key=_time)

    def all(self, kind: type[E], **match: object) -> list[E]:
        """Events of a kind whose fields have the given values, oldest first."""
        found = self._by_kind.get(kind, [])
        if match:
            (field, value), *others = match.items()
            found = self._index(kind, field).get(value, [])
            if others:
                found = [one for one in found if all(getattr(one, k) == v for k, v in others)]
        return found  # type: ignore[return-value]

    def has(self, kind: type[Event], **match: object) -> bool:
        return bool(self.all(kind, **match))

    def last(self, kind: type[E], until: float = float("inf"), **match: object) -> E | None:
        return next((one for one in reversed(self.all(kind, **match)) if one.time <= until), None)

    def _index(self, kind: type, field: str) -> dict[object, list[Event]]:
        if (kind, field) not in self._indexes:
            index = self._indexes[kind, field] = defaultdict(list)
            for event in self._by_kind.get(kind, []):
                index[getattr(event, field)].append(event)
        return self._indexes[kind, field]
