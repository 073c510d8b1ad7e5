"""Whoever waits for a client's calls: what they are told, and how long they wait for a link."""

import contextlib
import contextvars
from collections.abc import Iterator

from ipyray_runtime.ssh.user import NOBODY


class CallObserver:
    """This one is told nothing and does not wait. What a method raises ends the call."""

    # For how long a call waits while the link to a cluster that is reached through ssh is down.
    grace = 0.0
    user = NOBODY  # who is asked, if the link needs a password to come back

    def link_is_down(self, words: str) -> None:
        """Told again and again, until `link_is_up`."""

    def link_is_up(self) -> None: ...

    def moved(self, done: int, total: int, *, sending: bool) -> None:
        """So many bytes of one large message have crossed the network."""


_NOBODY = CallObserver()
_current = contextvars.ContextVar("observer", default=_NOBODY)


def current() -> CallObserver:
    return _current.get()


@contextlib.contextmanager
def observed_by(observer: CallObserver = _NOBODY) -> Iterator[None]:
    """For the calls that this thread makes meanwhile."""
    token = _current.set(observer)
    try:
        yield
    finally:
        _current.reset(token)
