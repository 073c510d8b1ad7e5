"""What can be said of a payload on the wire without opening it."""

from collections.abc import Iterable
from typing import Any

from ipyray_runtime.protocol import CHUNK_BYTES, INLINE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb

# For so long a worker keeps a shared piece that no run uses.
SHARED_SECONDS = 60.0


class SharedChunks(list[Any]):
    """A piece's chunks, as a task is handed them when other runs are likely to read it too."""

    def __init__(self, chunks: Iterable[Any] = (), code: int = 0) -> None:
        super().__init__(chunks)
        self.code = code  # a hash of what is to run with it


def is_large(piece: pb.Piece) -> bool:
    return piece.size >= INLINE_BYTES


def is_apart(piece: pb.Piece) -> bool:
    """Whether its data is to be fetched."""
    return is_large(piece) or piece.HasField("filed")


def chunk_count(size: int) -> int:
    return -(-size // CHUNK_BYTES)


def large_pieces(payloads: Iterable[pb.Payload]) -> list[pb.Piece]:
    """Each digest once, in order of first appearance."""
    found: dict[bytes, pb.Piece] = {}
    for payload in payloads:
        for piece in payload.pieces:
            if is_large(piece):
                found.setdefault(piece.digest, piece)
    return list(found.values())


def setup_payloads(setups: Iterable[pb.Setup]) -> list[pb.Payload]:
    return [payload for setup in setups for payload in (setup.inputs, setup.process_state)]


def payloads_in(work: pb.Work) -> list[pb.Payload]:
    return [work.inputs, work.process_state, *setup_payloads(work.setups)]


def payloads_of(ending: pb.Ending) -> list[pb.Payload]:
    kept = [value.payload for value in ending.kept]
    return [ending.result, ending.process_state, ending.raised.payload, *kept]


def size_of(payload: pb.Payload) -> int:
    return sum(piece.size for piece in payload.pieces)
