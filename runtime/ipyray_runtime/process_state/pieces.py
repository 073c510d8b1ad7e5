"""Pieces of a payload that hold plain bytes, and not a shipped value."""

from ipyray_runtime.shipping import Payload, Piece, payload

Flat = list[tuple[bytes, bytes, str]]


def piece_of(data: bytes, label: str) -> Piece:
    return Piece(memoryview(data), payload.digest_of(data), label)


def digest_of(piece: Piece) -> bytes:
    """A small piece may arrive without its digest."""
    return piece.digest or payload.digest_of(piece.data)


def flatten(pieces: Payload) -> Flat:
    """A copy that can be pickled."""
    return [(bytes(piece.data), piece.digest, piece.label) for piece in pieces]


def restore(flat: Flat) -> Payload:
    return [Piece(memoryview(data), digest, label) for data, digest, label in flat]
