"""Finds what a cell changed in place, among the objects and memory that it was sent."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.shipping.changes.patches import Patch
from ipyray_runtime.shipping.changes.watchers import watcher_for
from ipyray_runtime.shipping.changes.watchers.direct import Change, Snapshot, Watcher
from ipyray_runtime.shipping.context import Namespace, Reducers, Sender
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.lookup import loaded_type
from ipyray_runtime.shipping.memory import BlockIndex, Digests, gather
from ipyray_runtime.shipping.parts import pickle_without_parts
from ipyray_runtime.shipping.paths import Untransportable
from ipyray_runtime.shipping.reader import LoadedObjects
from ipyray_runtime.shipping.recursion import deeply
from ipyray_runtime.shipping.types import arrays, devices, tensors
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
        self.numbers = {id(obj): n for n, obj in enumerate(self.nodes) if obj is not None}
        self._opaque = {id(obj): -1 - n for n, obj in enumerate(self.opaque)}
        self._left: dict[int, LeftPart] = {}
        self._watched: dict[int, tuple[Watcher, Snapshot]] = {}

    def start(self, reducers: Reducers) -> None:
        digests = self.loaded.digests
        hasher = self._hasher(digests, reducers)
        for number in self.numbers.values():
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

    def changes(self, digests: Digests, reducers: Reducers) -> InputChanges:
        found = InputChanges(blocks=self._changed_blocks(digests))
        hasher = self._hasher(digests, reducers)
        current = {}
        for number, (watcher, _) in self._watched.items():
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
        changed: dict[int, dict[int, Bytes]] = {}
        for number, block in enumerate(self.blocks):
            if block is None or not block.built or block.moved():
                continue
            with suppress(RuntimeError):  # the device has failed, which is the run's own error
                devices.read_device(block.storage, block.address, block.address + block.size)
            for index, window in enumerate(block.windows):
                data = gather(block.memory(), window)
                if (digest := digests.of(data)) != block.digests[index]:
                    changed.setdefault(number, {})[index] = Bytes(data, digest)
        return changed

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
