"""Watchers for iterators, whose change is to be moved on."""

import inspect
import itertools
import operator
import types
from collections.abc import Callable
from typing import Any

from ipyray_runtime.shipping.changes import patches
from ipyray_runtime.shipping.changes.patches import STATE, Patch
from ipyray_runtime.shipping.changes.watchers.direct import Change, Snapshot, Watcher
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.types import generators


class IteratorWatcher(Watcher):
    """An iterator that can be moved on without a side effect, and that tells its position."""

    def __init__(self, position: Callable[[Any], int | None]) -> None:
        self._position = position

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot([], facts=self._position(obj))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        before, after = change.before.facts, change.after.facts
        if before is None or (after is not None and after < before):
            return None
        return [Patch(STATE, patches.advance, (None if after is None else after - before,))]


class BroadcastWatcher(IteratorWatcher):
    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        rewind = Patch(STATE, type(obj).reset, ())
        return [rewind, Patch(STATE, patches.advance, (obj.index,))]


class GeneratorWatcher(Watcher):
    """Moving the notebook's own on would run its code again, so it can only be ended."""

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        return Snapshot([], facts=inspect.getgeneratorstate(obj))

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        ended = change.after.facts == inspect.GEN_CLOSED
        return [Patch(STATE, patches.close if ended else generators.mark_overtaken, ())]


def _sequence_position(iterator: Any) -> int | None:
    """The index of a list's iterator, which may have been appended to; None once it has ended."""
    reduction = iterator.__reduce__()
    return reduction[2] if len(reduction) > 2 else None


def _countdown_position(iterator: Any) -> int:
    return -operator.length_hint(iterator)


def _count_position(counter: Any) -> int:
    start, step = (*counter.__reduce__()[1], 1)[:2]
    return int(round(start / step) if isinstance(start + step, float) else start // (step or 1))


def iterator_watchers() -> dict[type, Watcher]:
    samples: list[Any] = [(), "", "é", b"", range(0), range(1 << 64), {}, {}.values(), {}.items()]
    iterators = [*map(iter, [*samples, set()]), *map(reversed, [*samples, [None]])]
    iterators.append(itertools.repeat(None))
    return {
        **dict.fromkeys(map(type, iterators), IteratorWatcher(_countdown_position)),
        type(iter([])): IteratorWatcher(_sequence_position),
        types.GeneratorType: GeneratorWatcher(),
        itertools.count: IteratorWatcher(_count_position),
    }
