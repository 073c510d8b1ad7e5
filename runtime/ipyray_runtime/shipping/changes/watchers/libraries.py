"""Watchers for what a cell changes that no pickle shows."""

import operator
from typing import Any

from ipyray_runtime.shipping.changes import patches
from ipyray_runtime.shipping.changes.patches import STATE, Patch
from ipyray_runtime.shipping.changes.watchers.direct import Change, Snapshot
from ipyray_runtime.shipping.changes.watchers.reduced import ReducedWatcher
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.types.functions import CountedClear


class CacheWatcher(ReducedWatcher):
    """A function under `functools.lru_cache`. Its cache arrives empty, so clearing is counted."""

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        counted = vars(obj).setdefault("cache_clear", CountedClear(obj))
        snapshot = super().snapshot(obj, hasher)
        return snapshot._replace(attributes={"cleared": getattr(counted, "last", None)})

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        found = super().patches(obj, change, hasher)
        if found is not None and change.changed:
            found.append(Patch(STATE, operator.methodcaller("cache_clear"), ()))
        return found


class FrameWatcher(ReducedWatcher):
    """An axis that the cell did not replace stays the notebook's own, which others may share."""

    def snapshot(self, obj: Any, hasher: Hasher) -> Snapshot:
        snapshot = super().snapshot(obj, hasher)
        snapshot.facts.parts = list(obj.axes)
        return snapshot

    def patches(self, obj: Any, change: Change, hasher: Hasher) -> list[Patch] | None:
        found = super().patches(obj, change, hasher)
        kept = list(map(operator.is_, change.before.facts.parts, change.after.facts.parts))
        return found and [
            Patch(it.stage, patches.keeping_axes, (it.change, it.arguments, kept)) for it in found
        ]
