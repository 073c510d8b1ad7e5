"""Watches many plain objects of one class together, until one of them changes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ipyray_runtime.shipping.changes.watchers.direct import Snapshot
from ipyray_runtime.shipping.types import columns

BATCH_SIZE = 256


class ObjectBatch(NamedTuple):
    cls: type
    objects: Sequence[Any]
    before: columns.Columns

    def is_unchanged(self) -> bool:
        if set(map(type, self.objects)) != {self.cls} or not can_batch(self.cls):
            return False
        now = columns.read(self.cls, self.objects)
        return now is not None and self.before.is_same(now)

    def snapshots(self) -> Iterator[Snapshot]:
        """As the plain watcher would have taken them before."""
        if self.cls is list:
            return (Snapshot(list(items)) for items in self.before.items())
        if self.cls is dict:
            pairs = (list(zip(*items, strict=True)) or [(), ()] for items in self.before.items())
            return (Snapshot([*keys, *values]) for keys, values in pairs)
        return (Snapshot([], attributes, self.cls) for attributes in self.before.attributes())


def can_batch(cls: type) -> bool:
    return cls is list or cls is dict or columns.is_direct(cls)


def in_batches(cls: type, objects: Sequence[Any]) -> tuple[list[ObjectBatch], list[Any]]:
    """And the objects that have to be watched one by one."""
    batches, others = [], list[Any]()
    for start in range(0, len(objects), BATCH_SIZE):
        some = objects[start : start + BATCH_SIZE]
        if (before := columns.read(cls, some)) is None:
            others += some
        else:
            batches.append(ObjectBatch(cls, some, before))
    return batches, others
