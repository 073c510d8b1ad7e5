"""Pieces of a parcel that hold plain bytes, and not a shipped value."""

from ipyray_runtime.shipping import Parcel, Piece, parcel

Flat = list[tuple[bytes, bytes, str]]


def piece_of(data: bytes, label: str) -> Piece:
    return Piece(memoryview(data), parcel.digest_of(data), label)


def digest_of(piece: Piece) -> bytes:
    """A small piece may arrive without its digest."""
    return piece.digest or parcel.digest_of(piece.data)


def flatten(pieces: Parcel) -> Flat:
    """A copy that can be pickled."""
    return [(bytes(piece.data), piece.digest, piece.label) for piece in pieces]


def restore(flat: Flat) -> Parcel:
    return [Piece(memoryview(data), digest, label) for data, digest, label in flat]
