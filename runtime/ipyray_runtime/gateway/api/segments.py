"""The Segments service: large requests while they arrive, and large replies while they leave."""

import asyncio
import os
from dataclasses import dataclass, field

from cachetools import TTLCache

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import MAX_MESSAGE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.segments import Segmented

# For each direction. A message that is dropped is sent again, from its start.
BYTES_KEPT = 2 * MAX_MESSAGE_BYTES
SECONDS_KEPT = 3600.0


class UnknownMessage(Exception):
    """It has been dropped, or was another gateway's. The client makes its call again."""


@dataclass
class _Request:
    size: int
    data: bytearray = field(default_factory=bytearray)
    ahead: dict[int, bytes] = field(default_factory=dict)  # segments that overtook, by offset

    def add(self, offset: int, data: bytes) -> None:
        self.ahead[offset] = max(data, self.ahead.get(offset, b""), key=len)
        while self.ahead and (first := min(self.ahead)) <= len(self.data):
            self.data += self.ahead.pop(first)[len(self.data) - first :]


@dataclass
class _Reply:
    data: bytes
    fetched: asyncio.Event = field(default_factory=asyncio.Event)


class Segments:
    def __init__(self) -> None:
        self._requests: TTLCache[bytes, _Request] = TTLCache(
            BYTES_KEPT, SECONDS_KEPT, getsizeof=lambda request: request.size
        )
        self._replies: TTLCache[bytes, _Reply] = TTLCache(
            BYTES_KEPT, SECONDS_KEPT, getsizeof=lambda reply: len(reply.data)
        )

    async def put(self, segment: pb.Segment) -> pb.Segment:
        """The answer's offset says how much has arrived, which may be from an earlier attempt."""
        if not segment.offset + len(segment.data) <= segment.size <= MAX_MESSAGE_BYTES:
            raise IpyrayError(f"a message may have at most {MAX_MESSAGE_BYTES >> 20} MiB")
        request = self._requests.get(segment.key) or _Request(segment.size)
        self._requests[segment.key] = request
        request.add(segment.offset, segment.data)
        return pb.Segment(offset=len(request.data))

    async def get(self, segment: pb.Segment) -> pb.Segment:
        if (reply := self._replies.get(segment.key)) is None:
            raise UnknownMessage
        return pb.Segment(data=reply.data[segment.offset : segment.offset + segment.size])

    async def drop(self, segment: pb.Segment) -> pb.Empty:
        self.withdraw(segment.key)
        return pb.Empty()

    def whole(self, data: bytes) -> bytes:
        """A call's request, whichever way it came."""
        if (header := Segmented.found_in(data)) is None:
            return data
        request = self._requests.get(header.key)
        if request is None or len(request.data) != header.size:
            raise UnknownMessage
        del self._requests[header.key]
        return bytes(request.data)

    def offer(self, data: bytes) -> tuple[Segmented, asyncio.Event]:
        """Keep a reply for its client to fetch. The event says that it has."""
        key, reply = os.urandom(16), _Reply(data)
        self._replies[key] = reply
        return Segmented(key, len(data)), reply.fetched

    def withdraw(self, key: bytes) -> None:
        if reply := self._replies.pop(key, None):
            reply.fetched.set()
