"""Freeing a kept value or a job's result when the notebook's last variable for it has gone.

A finalizer only queues the key. The queue is sent after a cell and before a submission, and so
never during a kernel's shutdown, which must free nothing.
"""

import collections
import gc
import weakref
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING

from ipyray import session
from ipyray.session.history import HISTORY_NAME, held_only_by_history
from ipyray_runtime import references
from ipyray_runtime.errors import ClusterLost, IpyrayError, ObjectLost
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipyray.session.connection import Connection


class OwningHandle:
    """A handle that keeps something alive on a cluster."""

    _cluster: str
    _key: str
    _name = ""
    _released = False

    def _mark_released(self) -> None:
        self._released = True

    def _check_usable(self, connection: "Connection") -> None:
        if self._cluster != connection.cluster.id:
            raise ClusterLost(f"`{self._name}` was kept on a cluster that this notebook has left")
        if self._released:
            raise ObjectLost(f"`{self._name}` was freed when its last variable was deleted")

    def _lost(self, connection: "Connection") -> ObjectLost:
        cause = ""
        with suppress(IpyrayError):
            cause = connection.client.act(
                actions.explain_lost_value(name=self._name, notebook=connection.notebook)
            )
        return ObjectLost(cause or f"`{self._name}` was released, and is no longer on the cluster")


_live: weakref.WeakValueDictionary[str, OwningHandle] = weakref.WeakValueDictionary()
_dropped: collections.deque[tuple[str, Callable[[], list[str]]]] = collections.deque()
_finalizers: MutableMapping[OwningHandle, Callable[[], object]] = weakref.WeakKeyDictionary()
_named_before: set[str] = set()


def track(handle: OwningHandle, more_keys: Callable[[], list[str]] = list) -> None:
    """`more_keys` gives what else goes with it; it must not refer to the handle."""
    key = handle._key
    _live[key] = handle
    dropping = (handle._cluster, lambda: [key, *more_keys()])
    _finalizers[handle] = weakref.finalize(handle, _dropped.append, dropping)


def find(key: str) -> OwningHandle | None:
    return _live.get(key)


def flush() -> None:
    if not (_dropped or references.dropped):
        return
    current = session.current()
    by_cluster: dict[str, list[str]] = collections.defaultdict(list)
    while _dropped:
        cluster, keys = _dropped.popleft()
        # A handle may have been made again since, by `ipyray.get` or by unpickling.
        by_cluster[cluster] += [key for key in keys() if not _is_held(key)]
    while references.dropped:
        if not references.is_held(key := references.dropped.popleft()):
            by_cluster[""].append(key)
    for cluster, released in by_cluster.items():
        if released and (connection := current.joined(cluster)):
            connection.release(released)


def after_cell(shell: "InteractiveShell") -> None:
    global _named_before
    if _live:
        named = _named(shell)
        _release_forgotten(shell, named)
        # One that has just lost its name may be waiting in a reference cycle.
        if any(_is_held(key) for key in _named_before - named):
            gc.collect()
            _release_forgotten(shell, named)
        _named_before = named
    flush()


def _release_forgotten(shell: "InteractiveShell", named: set[str]) -> None:
    # Letting a job go can free the values that were its inputs, hence the loop.
    while unnamed := [key for key in list(_live) if key not in named and _is_held(key)]:
        forgotten = held_only_by_history(shell, OwningHandle)
        keys = [key for key in unnamed if id(_live.get(key)) in forgotten]
        if not keys:
            return
        for key in keys:
            _release(key)


def _named(shell: "InteractiveShell") -> set[str]:
    return {
        value._key
        for name, value in list(shell.user_ns.items())
        if issubclass(type(value), OwningHandle) and not HISTORY_NAME.fullmatch(name)
    }


def _is_held(key: str) -> bool:
    handle = _live.get(key)
    return handle is not None and not handle._released


def _release(key: str) -> None:
    if (handle := _live.get(key)) is not None:
        handle._mark_released()
        _finalizers[handle]()
