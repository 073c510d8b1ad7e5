"""Stand-ins for Ray's ObjectRefs and ActorHandles, in a kernel that is no Ray process."""

import collections
import contextlib
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

# Keys of stand-ins that have been collected, for the session to release.
dropped: collections.deque[str] = collections.deque(maxlen=1_000_000)

_known: "weakref.WeakValueDictionary[str, RayStandIn]" = weakref.WeakValueDictionary()
_sent: ContextVar[dict[str, str] | None] = ContextVar("ipyray_sent_references", default=None)
_resolve: ContextVar[Callable[[str], object] | None] = ContextVar("ipyray_resolve", default=None)


class RayStandIn:
    """An ObjectRef or ActorHandle that a remote cell left. It is the real one in remote cells."""

    def __init__(self, key: str, description: str) -> None:
        self._key = key
        self._description = description

    def __repr__(self) -> str:
        return f"<{self._description}, for use in remote cells>"

    def __reduce__(self) -> tuple[Any, ...]:
        if (sent := _sent.get()) is not None:
            sent[self._key] = self._description
        return arrive, (self._key, self._description)


def arrive(key: str, description: str) -> object:
    if resolve := _resolve.get():
        return resolve(key)
    stand_in = _known.get(key)
    if stand_in is None:
        stand_in = _known[key] = RayStandIn(key, description)
        weakref.finalize(stand_in, dropped.append, key)
    return stand_in


def is_held(key: str) -> bool:
    return key in _known


def held() -> dict[str, int]:
    """The ids of the stand-ins, by key."""
    return {key: id(stand_in) for key, stand_in in list(_known.items())}


def drop(key: str) -> None:
    """Treat a stand-in as if it had been collected."""
    _known.pop(key, None)
    dropped.append(key)


@contextlib.contextmanager
def meanwhile(variable: ContextVar[Any], value: T) -> Iterator[T]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def noting_sent() -> contextlib.AbstractContextManager[dict[str, str]]:
    """The stand-ins that are pickled meanwhile: their descriptions, by key."""
    return meanwhile(_sent, {})


def resolving(resolve: Callable[[str], object]) -> contextlib.AbstractContextManager[object]:
    return meanwhile(_resolve, resolve)
