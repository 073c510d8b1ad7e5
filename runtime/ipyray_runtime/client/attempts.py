"""For how long a call is tried again: until its deadline, or while a link through ssh is down."""

import time
from collections.abc import Callable
from typing import Protocol

import grpc

from ipyray_runtime.client import observer
from ipyray_runtime.errors import ClusterLost

_PAUSE_SECONDS = 0.05
_PAUSE_WHILE_DOWN_SECONDS = 0.25


class Caller(Protocol):
    """What this needs of a client."""

    heard: float  # when the gateway last answered anything, on the clock

    @property
    def clock(self) -> Callable[[], float]: ...
    def is_heard(self) -> bool: ...
    def raise_if_final(self, error: grpc.RpcError) -> None: ...
    def outage(self) -> str: ...
    def silent(self, seconds: float = ...) -> ClusterLost: ...


class Attempts:
    """At one call, or at one reply of a stream. Each segment that crosses renews the deadline."""

    def __init__(self, client: Caller, timeout: float) -> None:
        self._client, self._timeout = client, timeout
        self._observer = observer.current()
        self._began = client.clock()
        self._down = self.moving = False
        self.deadline = self._began + timeout

    @property
    def left(self) -> float:
        return max(_PAUSE_SECONDS, self.deadline - self._client.clock())

    def answered(self) -> None:
        self._client.heard = self._client.clock()
        self.deadline = self._client.heard + self._timeout
        if self._down:
            self._down = False
            self._observer.link_is_up()

    def moved(self, done: int, total: int, *, sending: bool) -> None:
        self.answered()
        self.moving = done < total
        self._observer.moved(done, total, sending=sending)

    def failed(self, error: grpc.RpcError) -> None:
        """Returns when it is time for the next attempt, or raises."""
        client = self._client
        client.raise_if_final(error)
        moment = client.clock()
        if self._observer.grace and (words := client.outage()):
            if (waited := moment - max(client.heard, self._began)) >= self._observer.grace:
                self._observer.grace = 0  # it is spent, for its later calls too
                raise client.silent(waited) from None
            self._down, self.deadline = True, moment + self._timeout
            self._observer.link_is_down(words)
            time.sleep(_PAUSE_WHILE_DOWN_SECONDS)
            return
        late = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        if late and self.moving and client.is_heard():
            self.deadline = moment + self._timeout  # the link has become slower, and still works
        if moment >= self.deadline:
            raise client.silent() from None
        time.sleep(_PAUSE_SECONDS)
