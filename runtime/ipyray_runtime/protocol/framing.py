"""Frames on a worker's link: a length, then a message.

The link is a plain socket, so that a node needs no gRPC and a cell can fork freely.
"""

import struct

from google.protobuf.message import Message

HEADER = struct.Struct("!I")


def frame(message: Message) -> bytes:
    body = message.SerializeToString()
    return HEADER.pack(len(body)) + body
