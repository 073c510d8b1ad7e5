"""Finds what a cell changed in place, among the objects and memory that it was sent."""

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.shipping.changes import batches, ranges
from ipyray_runtime.shipping.changes.patches import Patch
from ipyray_runtime.shipping.changes.watchers import PLAIN, watcher_for
from ipyray_runtime.shipping.changes.watchers.direct import Change, Snapshot, Watcher
from ipyray_runtime.shipping.context import Namespace, Reducers, Sender
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.lookup import loaded_type
from ipyray_runtime.shipping.memory import BlockIndex, Digests, address_of, gather
from ipyray_runtime.shipping.parts import pickle_without_parts
from ipyray_runtime.shipping.paths import Untransportable
from ipyray_runtime.shipping.reader import LoadedObjects
from ipyray_runtime.shipping.recursion import deeply
from ipyray_runtime.shipping.types import arrays, columns, devices, tensors
from ipyray_runtime.shipping.writer import Bytes, LeftPart, Writer

_ABSENT = object()


@dataclass
class InputChanges:
    """What differs from the inputs, by the number of the object or block."""

    patches: dict[int, list[Patch]] = field(default_factory=dict)
    # Objects that changed in a way that cannot be repeated on the original.
    replaced: set[int] = field(default_factory=set)
    # Objects that can no longer be pickled.
    unreadable: set[int] = field(default_factory=set)
    # The new bytes of each window that changed.
    blocks: dict[int, dict[int, Bytes]] = field(default_factory=dict)
    # For a block that has changed only in places: their starts and stops, and their new bytes.
    places: dict[int, tuple[list[tuple[int, int]], Bytes]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.patches or self.replaced or self.unreadable or self.blocks)


@dataclass
class Tracker:
    """Remembers loaded objects as they were before the cell ran."""

    loaded: LoadedObjects
    namespace: Namespace
    # Objects that have trackers of their own, and count here by identity alone.
    opaque: Iterable[Any] = ()

    def __post_init__(self) -> None:
        self.nodes, self.blocks = self.loaded.nodes, self.loaded.blocks
        self.numbers = dict(zip(map(id, self.nodes), itertools.count()))
        self.numbers.pop(id(None), None)
        self._opaque = {id(obj): -1 - n for n, obj in enumerate(self.opaque)}
        self._left: dict[int, LeftPart] = {}
        self._watched: dict[int, tuple[Watcher, Snapshot]] = {}
        self._batches: list[batches.ObjectBatch] = []

    def start(self, reducers: Reducers) -> None:
        digests = self.loaded.digests
        hasher = self._hasher(digests, reducers)
        for number in self._start_batches(reducers):
            obj = self.nodes[number]
            cls: type = type(obj)
            watcher = None if cls in reducers else watcher_for(cls)
            if watcher and (snapshot := _snapshot(watcher, obj, hasher)):
                self._watched[number] = (watcher, snapshot)
        for block in self.blocks:
            if block and block.built:
                block.digests = [
                    known or digests.of(gather(block.memory(), window))
                    for window, known in zip(block.windows, block.digests, strict=True)
                ]
        digests.clear()  # it holds copies of strided windows

    def _start_batches(self, reducers: Reducers) -> Iterable[int]:
        """Returns the numbers of the objects that are in none."""
        if len(self.numbers) < batches.BATCH_SIZE:
            return self.numbers.values()
        objects, alone = list(map(self.nodes.__getitem__, self.numbers.values())), []
        for cls, alike in columns.by_type(objects, map(type, objects)).items():
            if cls not in reducers and watcher_for(cls) is PLAIN and batches.can_batch(cls):
                made, others = batches.in_batches(cls, alike)
                self._batches += made
                alone += others
            else:
                alone += alike
        return sorted(map(self.numbers.__getitem__, map(id, alone)))

    def _end_batches(self, stays: Callable[[batches.ObjectBatch], bool]) -> None:
        """The objects of the others are watched one by one from now on."""
        earlier, self._batches = self._batches, []
        for batch in earlier:
            if stays(batch):
                self._batches.append(batch)
                continue
            for obj, snapshot in zip(batch.objects, batch.snapshots(), strict=True):
                self._watched[self.numbers[id(obj)]] = (PLAIN, snapshot)

    def changes(self, digests: Digests, reducers: Reducers) -> InputChanges:
        blocks = self._changed_blocks(digests)
        hasher = self._hasher(digests, reducers)
        self._end_batches(batches.ObjectBatch.is_unchanged)
        found = self._changed_objects(hasher, reducers)
        if found.replaced and self._batches:  # whose objects may hold one that is replaced
            self._end_batches(lambda _: False)
            found = self._changed_objects(hasher, reducers)
        found.blocks = blocks
        return found

    def _changed_objects(self, hasher: Hasher, reducers: Reducers) -> InputChanges:
        found, current = InputChanges(), {}
        for number in sorted(self._watched):
            watcher = self._watched[number][0]
            obj = self.nodes[number]
            if type(obj) in reducers:
                continue
            snapshot = _snapshot(watcher, obj, hasher)
            if snapshot is None and self._leave_parts(obj, reducers):
                snapshot = _snapshot(watcher, obj, hasher)
            if snapshot:
                current[number] = snapshot
            else:
                found.unreadable.add(number)
        stale: set[int] = set()
        # Whatever holds a replaced object has changed too, and may have to be replaced in turn.
        while True:
            for number, after in current.items():
                self._compare(number, after, stale, hasher, found)
            if len(stale) == len(found.replaced):
                return found
            stale = {id(self.nodes[number]) for number in found.replaced}

    def _leave_parts(self, obj: Any, reducers: Reducers) -> bool:
        """From now on, hash without the object's new parts that cannot travel."""
        others = {key: number for key, number in self.numbers.items() if key != id(obj)}
        with suppress(Untransportable):
            writer = Writer(self.namespace, reducers, known=others)
            self._left |= pickle_without_parts(writer, "", obj).left
            return True
        return False

    def _compare(
        self, number: int, after: Snapshot, stale: set[int], hasher: Hasher, found: InputChanges
    ) -> None:
        watcher, before = self._watched[number]
        change = _difference(before, after, stale)
        if change is None or number in found.replaced:
            return
        patches = watcher.patches(self.nodes[number], change, hasher)
        if patches is None:
            found.replaced.add(number)
            found.patches.pop(number, None)
        elif patches:
            found.patches[number] = patches

    def _changed_blocks(self, digests: Digests) -> dict[int, dict[int, Bytes]]:
        live = {n: it for n, it in enumerate(self.blocks) if it and it.built and not it.moved()}
        for block in live.values():
            with suppress(RuntimeError):  # the device has failed, which is the run's own error
                devices.read_device(block.storage, block.address, block.address + block.size)
        written = set()
        for piece in self.loaded.pieces:
            if has_changed := ranges.has_changed(piece):
                written.add(address_of(piece.data))
            elif has_changed is not None:
                digests.record(piece.data, piece.digest)  # so nothing hashes it
        changed: dict[int, dict[int, Bytes]] = {}
        for number, block in live.items():
            for index, window in enumerate(block.windows):
                data = gather(block.memory(), window)
                digest = b"" if block.address in written else digests.of(data)
                if digest != block.digests[index]:
                    changed.setdefault(number, {})[index] = Bytes(data, digest)
        return changed

    def find_places(self, changes: InputChanges) -> None:
        """For a reader whose memory is still as it was sent."""
        pieces = {address_of(piece.data): piece for piece in self.loaded.pieces}
        for number in changes.blocks:
            piece = pieces.get(block.address) if (block := self.blocks[number]) else None
            if piece and (found := ranges.changed_ranges(piece)):
                data = b"".join([piece.data[start:stop] for start, stop in found])
                changes.places[number] = found, Bytes(memoryview(data))

    def within(self, changes: InputChanges, objects: Mapping[int, Any]) -> InputChanges:
        """The changes that touch the given objects."""
        numbers = {self.numbers[key] for key in objects.keys() & self.numbers.keys()}
        blocks = self._blocks_under(objects.values()) if changes.blocks else set()
        return InputChanges(
            {number: found for number, found in changes.patches.items() if number in numbers},
            changes.replaced & numbers,
            changes.unreadable & numbers,
            {number: found for number, found in changes.blocks.items() if number in blocks},
        )

    def _blocks_under(self, objects: Iterable[Any]) -> set[int]:
        index = BlockIndex(self.blocks)
        ndarray, tensor = loaded_type("numpy", "ndarray"), loaded_type("torch", "Tensor")
        addresses = []
        for obj in objects:
            if issubclass(type(obj), ndarray):
                addresses.append(arrays.address(obj))
            elif issubclass(type(obj), tensor) and tensors.is_dense(obj):
                addresses.append(tensors.host_address(obj))
        return {found[0] for address in addresses if (found := index.find(address, address + 1))}

    def _hasher(self, digests: Digests, reducers: Reducers) -> Hasher:
        numbers = {**self.numbers, **self._opaque} if self._opaque else self.numbers
        return Hasher(
            Sender(self.namespace, reducers, left=self._left, watching=True), digests, numbers
        )


def _snapshot(watcher: Watcher, obj: Any, hasher: Hasher) -> Snapshot | None:
    with suppress(Exception):
        if type(watcher) is Watcher:
            return watcher.snapshot(obj, hasher)
        return deeply(lambda: watcher.snapshot(obj, hasher))
    return None


def _difference(before: Snapshot, after: Snapshot, stale: set[int]) -> Change | None:
    items_differ = (
        len(before.items) != len(after.items)
        or not all(map(operator.is_, before.items, after.items))
        or bool(stale and _holds(after.items, stale))
    )
    changed, removed = {}, []
    if before.attributes or after.attributes:
        changed = {
            name: value
            for name, value in after.attributes.items()
            if before.attributes.get(name, _ABSENT) is not value
            or (stale and _holds([value], stale))
        }
        removed = [name for name in before.attributes if name not in after.attributes]
    if items_differ or changed or removed or before.facts != after.facts:
        return Change(before, after, items_differ, changed, removed)
    return None


def _holds(items: Iterable[Any], stale: set[int]) -> bool:
    return any(
        id(item) in stale or (issubclass(type(item), tuple | frozenset) and _holds(item, stale))
        for item in items
    )
