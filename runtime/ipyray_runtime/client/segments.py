"""Sends and fetches large messages at the link's own pace, so that heartbeats get through."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import xxhash

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.segments import Segmented

# Starts a call of the Segments service, and gives gRPC's future.
Begin = Callable[[str, pb.Segment], Any]
# Told the bytes so far, and in all.
Moved = Callable[[int, int], None]

_AT_ONCE = 4
_SMALLEST, _FIRST, _LARGEST = 8 * 1024, 32 * 1024, 1024 * 1024
# Well above the longest round trip, so that the link stays full, and well below any deadline.
_TARGET_SECONDS = 1.0


class Pace:
    """The size at which a segment takes about a second, with all else that is on the link."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.size = _FIRST
        self.flights: set[object] = set()

    def note(self, size: int, seconds: float) -> None:
        fitting = min(2 * size, int(size * _TARGET_SECONDS / max(seconds, 1e-3)))
        # That a short segment was quick says nothing against longer ones.
        fitting = max(fitting, self.size) if seconds < _TARGET_SECONDS else fitting
        self.size = max(_SMALLEST, min(fitting, _LARGEST))


class _InFlight:
    """Calls that are under way, the oldest first."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.calls: collections.deque[tuple[Any, int, float]] = collections.deque()

    @property
    def has_room(self) -> bool:
        return len(self.calls) < _AT_ONCE

    def add(self, future: Any, size: int) -> None:
        self.calls.append((future, size, self._pace.clock()))

    def take(self) -> pb.Segment:
        future, size, began = self.calls[0]
        answer: pb.Segment = future.result()
        self.calls.popleft()
        self._pace.note(size, self._pace.clock() - began)
        return answer


@contextlib.contextmanager
def _in_flight(pace: Pace) -> Iterator[_InFlight]:
    if not pace.flights:
        pace.size = _FIRST  # by now, the machine may be on another network
    pace.flights.add(flight := _InFlight(pace))
    try:
        yield flight
    finally:
        pace.flights.discard(flight)
        for future, _, _ in flight.calls:
            future.cancel()


def send(begin: Begin, pace: Pace, data: bytes, moved: Moved) -> Segmented:
    """The gateway knows a message by its digest, so a second attempt skips what has arrived."""
    header, sent, arrived = Segmented(xxhash.xxh3_128_digest(data), len(data)), 0, 0
    with _in_flight(pace) as flight:
        while sent < header.size or flight.calls:
            while sent < header.size and flight.has_room:
                part = data[sent : sent + pace.size]
                segment = pb.Segment(key=header.key, size=header.size, offset=sent, data=part)
                flight.add(begin("Put", segment), len(part))
                sent += len(part)
            arrived = max(arrived, flight.take().offset)
            sent = max(sent, arrived)
            moved(arrived, header.size)
    return header


def fetch(begin: Begin, pace: Pace, header: Segmented, into: bytearray, moved: Moved) -> bytes:
    """Goes on from what an earlier attempt left in `into`."""
    asked = len(into)
    with _in_flight(pace) as flight:
        while len(into) < header.size:
            while asked < header.size and flight.has_room:
                size = min(pace.size, header.size - asked)
                flight.add(begin("Get", pb.Segment(key=header.key, offset=asked, size=size)), size)
                asked += size
            into += flight.take().data
            moved(len(into), header.size)
    # Not waited for. The callback holds the call, which gRPC would cancel when it is collected.
    begin("Drop", pb.Segment(key=header.key)).add_done_callback(lambda _: None)
    return bytes(into)
