"""How much memory a node that ipyray starts offers, by Ray's rules and this process's limits."""

from typing import NamedTuple

from ipyray_runtime.registry import ClusterOptions

STORE_SHARE = 0.3
_SMALLEST_STORE = 75 * 2**20
_LARGEST_STORE = 200 * 10**9
_LARGEST_ON_DISK = 10 * 10**9
_LARGEST_ON_A_MAC = 2 * 2**30


class NodeMemory(NamedTuple):
    store: int
    for_work: int
    store_on_disk: bool


def divide(
    options: ClusterOptions, available: int, shared_memory: int | None, sharers: int, promised: int
) -> NodeMemory:
    """`sharers` nodes split the default store, and earlier ones' stores add up to `promised`."""
    store, on_disk = options.object_store, False
    if store is None:
        room = int(0.95 * (shared_memory or 0))
        most = _LARGEST_ON_A_MAC if shared_memory is None else max(room, _LARGEST_ON_DISK)
        whole = min(int(STORE_SHARE * available), most, _LARGEST_STORE)
        store = max(_SMALLEST_STORE, whole // sharers)
        # A store takes its pages only as it fills, so Ray's own check misses the earlier ones.
        on_disk = shared_memory is not None and promised + store > shared_memory
    for_work = max(0, available - store) if options.memory is None else options.memory
    return NodeMemory(store, for_work, on_disk)
