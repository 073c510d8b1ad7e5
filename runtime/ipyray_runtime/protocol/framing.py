"""The one framing of every private channel between two processes: a length, then so many bytes.

A channel is a plain socket, so that a node needs no gRPC and a cell can fork freely.
"""

import socket
import struct
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

_HEADER = struct.Struct("!I")


def frame(body: bytes) -> bytes:
    return _HEADER.pack(len(body)) + body


def receive(channel: socket.socket) -> bytes:
    """Raises EOFError once the other end has closed."""
    (size,) = _HEADER.unpack(_receive_exactly(channel, _HEADER.size))
    return _receive_exactly(channel, size)


async def read(reader: "asyncio.StreamReader", limit: int = 2**32) -> bytes:
    """As `receive`, on an event loop."""
    (size,) = _HEADER.unpack(await reader.readexactly(_HEADER.size))
    if size > limit:
        raise ConnectionError("the message is too large")
    return await reader.readexactly(size)


def _receive_exactly(channel: socket.socket, size: int) -> bytes:
    # Unbuffered: a buffered reader's lock would be held for ever in a forked child.
    data = bytearray()
    while len(data) < size:
        if not (more := channel.recv(size - len(data))):
            raise EOFError("the channel has closed")
        data += more
    return bytes(data)
