"""A large piece as blocks, so that of two similar pieces only the difference travels."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import xxhash

T = TypeVar("T")

BLOCK_BYTES = 16 * 1024
DIGEST_BYTES = 16

# A smaller piece is sent whole, which saves a round trip.
_SAMPLED_BYTES = 1024**2
_MOST_SAMPLES = 16
_SAMPLE_BYTES = 4  # a false likeness costs only time
_LEAST_ALIKE = 0.25


def block_count(size: int) -> int:
    return -(-size // BLOCK_BYTES)


def block_digests(data: memoryview) -> bytes:
    digest, starts = xxhash.xxh3_128_digest, range(0, len(data), BLOCK_BYTES)
    return b"".join([digest(data[start : start + BLOCK_BYTES]) for start in starts])


def differing_blocks(size: int, ours: bytes, theirs: bytes) -> list[int]:
    """Among those of `size` bytes. A block that has no digest on either side differs."""
    if ours == theirs and len(ours) == block_count(size) * DIGEST_BYTES:
        return []
    places = (slice(n * DIGEST_BYTES, (n + 1) * DIGEST_BYTES) for n in range(block_count(size)))
    return [n for n, at in enumerate(places) if not ours[at] or ours[at] != theirs[at]]


def blocks_of(data: memoryview, numbers: Iterable[int]) -> list[memoryview]:
    return [data[number * BLOCK_BYTES : (number + 1) * BLOCK_BYTES] for number in numbers]


def join_into(target: memoryview, parts: Iterable[memoryview]) -> None:
    start = 0
    for part in parts:
        target[start : start + len(part)] = part
        start += len(part)


def spread(data: bytes | memoryview, targets: Iterable[memoryview]) -> None:
    """Fill the targets, one after the other. Raises ValueError unless that takes all of `data`."""
    source, start = memoryview(data), 0
    for target in targets:
        target[:] = source[start : start + len(target)]
        start += len(target)
    if start != len(source):
        raise ValueError(f"{len(source)} bytes came, and {start} were expected")


def sample_of(data: memoryview) -> bytes:
    """The step is a power of two, so that a piece that has grown is sampled at the same places."""
    if len(data) < _SAMPLED_BYTES:
        return b""
    count = block_count(len(data))
    step = 1 << ((count - 1) // _MOST_SAMPLES).bit_length()
    blocks = blocks_of(data, range(0, count, step))
    return b"".join([xxhash.xxh3_64_digest(block)[:_SAMPLE_BYTES] for block in blocks])


class SimilarPieces(Generic[T]):
    """Finds, by samples, the piece that has most in common with another."""

    def __init__(self, sampled: Iterable[tuple[bytes, T]]) -> None:
        self._pieces: list[T] = []
        self._holders: dict[bytes, set[int]] = {}
        for number, (sample, piece) in enumerate(sampled):
            self._pieces.append(piece)
            for mark in _marks(sample):
                self._holders.setdefault(mark, set()).add(number)

    def nearest(self, sample: bytes) -> T | None:
        """Of equally near ones, the last."""
        marks, votes = list(_marks(sample)), Counter[int]()
        for mark in marks:
            votes.update(self._holders.get(mark, ()))
        count, number = max(zip(votes.values(), votes, strict=True), default=(0, 0))
        return self._pieces[number] if count and count >= _LEAST_ALIKE * len(marks) else None


def _marks(sample: bytes) -> Iterator[bytes]:
    return (sample[at : at + _SAMPLE_BYTES] for at in range(0, len(sample), _SAMPLE_BYTES))
