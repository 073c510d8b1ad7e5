"""Turning shipping's payloads into messages and back. Only kernels and workers do."""

import mmap
from collections.abc import Callable, Iterator

from ipyray_runtime.protocol import CHUNK_BYTES, INLINE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.blocks import sample_of
from ipyray_runtime.protocol.payloads import is_apart
from ipyray_runtime.shipping import Payload, Piece


class Outgoing:
    """Makes messages of payloads, and remembers the large pieces that must travel beside them."""

    def __init__(self, *, sampled: bool = False) -> None:
        self.large: dict[bytes, Piece] = {}
        self._sampled = sampled

    def add(self, payload: Payload) -> pb.Payload:
        message = pb.Payload()
        for piece in payload:
            size = piece.data.nbytes
            data = bytes(piece.data) if size < INLINE_BYTES else b""
            added = message.pieces.add(digest=piece.digest, size=size, label=piece.label, data=data)
            if size >= INLINE_BYTES:
                added.sample = sample_of(piece.data) if self._sampled else b""
                self.large.setdefault(piece.digest, piece)
        return message


def chunks(data: memoryview) -> Iterator[memoryview]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, data.nbytes, CHUNK_BYTES))


def fresh_memory(size: int) -> memoryview:
    """Writable and aligned, and not touched before it is filled."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)  # page faults cost more than the copy
    return memoryview(memory)


def open_payload(payload: pb.Payload, fetch: Callable[[pb.Piece], memoryview | Piece]) -> Payload:
    """`fetch` gives a large piece in writable memory of its own, also for a repeated digest."""
    opened = []
    for piece in payload.pieces:
        data = fetch(piece) if is_apart(piece) else memoryview(bytearray(piece.data))
        opened.append(data if isinstance(data, Piece) else Piece(data, piece.digest, piece.label))
    return opened
