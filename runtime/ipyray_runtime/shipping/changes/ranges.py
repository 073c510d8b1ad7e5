"""Finds where a large piece's memory differs from what arrived in it."""

from collections.abc import Iterable, Iterator

from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol.blocks import BLOCK_BYTES
from ipyray_runtime.shipping.payload import Piece

# With more, the piece returns whole, and the cluster then has it for the next cell.
_MOST_SHARE = 1 / 8


def has_changed(piece: Piece) -> bool | None:
    """None if that would take a pass over all of it."""
    written = piece.original.written() if piece.original else None
    return None if written is None else any(_differing(piece, written))


def changed_ranges(piece: Piece) -> list[tuple[int, int]] | None:
    """Each one's start and stop; None if much has changed, or the original has been lost."""
    if piece.original is None:
        return None
    written = piece.original.written()
    ranges: list[tuple[int, int]] = []
    room = _MOST_SHARE * len(piece.data)
    with suppress(ObjectLost):
        for start, stop in _differing(piece, written or [range(len(piece.data))]):
            if (room := room - (stop - start)) < 0:
                return None
            joins = ranges and ranges[-1][1] == start
            ranges.append((ranges.pop()[0] if joins else start, stop))
        return ranges
    return None


def _differing(piece: Piece, candidates: Iterable[range]) -> Iterator[tuple[int, int]]:
    assert piece.original
    for part in candidates:
        for start in range(part.start, part.stop, BLOCK_BYTES):
            stop = min(start + BLOCK_BYTES, part.stop)
            # `==` would compare a view item by item.
            if not piece.original.read(start, stop).startswith(piece.data[start:stop]):
                yield start, stop
