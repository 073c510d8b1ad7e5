"""What can be said of a parcel on the wire without opening it."""

from collections.abc import Iterable

from ipyray_runtime.protocol import CHUNK_BYTES, INLINE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb


def is_large(piece: pb.Piece) -> bool:
    return piece.size >= INLINE_BYTES


def chunk_count(size: int) -> int:
    return -(-size // CHUNK_BYTES)


def large_pieces(parcels: Iterable[pb.Parcel]) -> list[pb.Piece]:
    """Each digest once, in order of first appearance."""
    found: dict[bytes, pb.Piece] = {}
    for parcel in parcels:
        for piece in parcel.pieces:
            if is_large(piece):
                found.setdefault(piece.digest, piece)
    return list(found.values())


def parcels_of(ending: pb.Ending) -> list[pb.Parcel]:
    return [ending.result, ending.world, ending.raised.parcel, *(v.parcel for v in ending.kept)]


def size_of(parcel: pb.Parcel) -> int:
    return sum(piece.size for piece in parcel.pieces)
