"""Freeing a kept value, a job's result or a Ray reference when its last variable has gone.

A finalizer only queues the key. The queue is sent after a cell and before a submission, and so
never during a kernel's shutdown, which must free nothing.
"""

import collections
import gc
import itertools
import weakref
from collections.abc import Callable, MutableMapping
from typing import TYPE_CHECKING

from ipyray import session
from ipyray.session.history import HISTORY_NAME, held_only_by_history
from ipyray_runtime import references
from ipyray_runtime.errors import ClusterLost, IpyrayError, ObjectLost
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.references import RayStandIn

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipyray.session.connection import Connection


class OwningHandle:
    """A handle that keeps something alive on a cluster."""

    _cluster: str
    _key: str
    _name = ""
    _released = False
    _is_job = False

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
# By the key of a job or a kept value: stand-ins for the Ray references that may be inside it.
_inside: dict[str, list[object]] = {}
_stand_ins_used: set[str] = set()  # those that a variable led to, after the last cell


def track(handle: OwningHandle, more_keys: Callable[[], list[str]] = list) -> None:
    """`more_keys` gives what else goes with it; it must not refer to the handle."""
    key = handle._key
    _live[key] = handle
    dropping = (handle._cluster, lambda: [key, *more_keys()])
    _finalizers[handle] = weakref.finalize(handle, _dropped.append, dropping)


def find(key: str) -> OwningHandle | None:
    return _live.get(key)


def tracked_keys() -> set[str]:
    return set(_live)


def note_references(job: str, ending: pb.Ending) -> None:
    """The gateway holds each until it is released, even if nothing here ever unpickles it."""
    if ending.ray_references:
        left = [references.arrive(one.key, one.description) for one in ending.ray_references]
        for key in (job, *(kept.key for kept in ending.kept)):
            _inside.setdefault(key, []).extend(left)


def release_job(connection: "Connection", job: str) -> None:
    """For one that was waited for, and so has no handle."""
    _inside.pop(job, None)
    connection.release([job])


def flush() -> None:
    if not (_dropped or references.dropped):
        return
    current = session.current()
    by_cluster: dict[str, list[str]] = collections.defaultdict(list)
    while _dropped:
        cluster, keys = _dropped.popleft()
        # A handle may have been made again since, by `ipyray.get` or by unpickling.
        by_cluster[cluster] += [key for key in keys() if not _is_held(key)]
    for key in itertools.chain(*by_cluster.values()):
        _inside.pop(key, None)
    while references.dropped:
        if not references.is_held(key := references.dropped.popleft()):
            by_cluster[""].append(key)
    for cluster, released in by_cluster.items():
        if released and (connection := current.joined(cluster)):
            connection.release(released)


def after_cell(shell: "InteractiveShell") -> None:
    global _named_before
    if _live or references.held():
        named = _named(shell)
        _release_forgotten(shell, named)
        # One that has just lost its name may be waiting in a reference cycle.
        if any(_is_held(key) or references.is_held(key) for key in _named_before - named):
            gc.collect()
            _release_forgotten(shell, named)
        _named_before = named
    flush()


def _release_forgotten(shell: "InteractiveShell", named: set[str]) -> None:
    _release_forgotten_handles(shell, named)
    flush()  # which lets go of the stand-ins inside them
    _drop_forgotten_stand_ins(shell, named)


def _drop_forgotten_stand_ins(shell: "InteractiveShell", named: set[str]) -> None:
    """One that was only ever a cell's result stays, so that `_` can be used."""
    global _stand_ins_used
    held = references.held()
    only_shown = held_only_by_history(shell, RayStandIn) if held.keys() - named else set()
    used = {key for key, identity in held.items() if identity not in only_shown}
    for key in (_stand_ins_used - used) & held.keys():
        references.drop(key)
    _stand_ins_used = used


def _release_forgotten_handles(shell: "InteractiveShell", named: set[str]) -> None:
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
        if issubclass(type(value), OwningHandle | RayStandIn) and not HISTORY_NAME.fullmatch(name)
    }


def _is_held(key: str) -> bool:
    handle = _live.get(key)
    return handle is not None and not handle._released


def _release(key: str) -> None:
    if (handle := _live.get(key)) is not None:
        handle._mark_released()
        _finalizers[handle]()
