"""The unit that the transport carries, and how bytes are laid out in it."""

import pickle
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import xxhash

from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.protocol import INLINE_BYTES

FORMAT_VERSION = 1
MAX_PAYLOAD_BYTES = 64 * 1024**3

_MAGIC = b"ipyray"
# A variable with more than a few medium buffers has them copied into bundles: each piece costs
# the transport a round trip, which outweighs a copy of this size.
_MEDIUM_BYTES = 1024**2
_FEW = 8
_BUNDLE_BYTES = 16 * 1024**2


class Arrival(Protocol):
    """A large piece as it arrived, after its memory may have been written to."""

    def written(self) -> list[range] | None:
        """Outside these offsets nothing has changed. None if that is not known."""

    def read(self, start: int, stop: int) -> bytes:
        """At most a block. Raises ObjectLost."""


@dataclass(frozen=True)
class Piece:
    """Flat bytes, their xxh3-128 digest (empty if they are small), and their variable's name."""

    data: memoryview
    digest: bytes
    label: str
    original: Arrival | None = None


Payload: TypeAlias = list[Piece]
# (piece, start, stop), or the digest of a piece that the reader itself sent.
Location: TypeAlias = tuple[int, int, int] | bytes


def digest_of(data: bytes | bytearray | memoryview) -> bytes:
    return xxhash.xxh3_128_digest(data)


def readable_size(size: int) -> str:
    import humanfriendly

    return str(humanfriendly.format_size(size, binary=True))


class PayloadBuilder:
    """Collects buffers into pieces. Piece 0 is the header."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._by_digest: dict[bytes, int] = {}

    def add(
        self,
        label: str,
        buffers: Sequence[tuple[memoryview, bytes]],
        reader_has: Container[bytes] = (),
    ) -> list[Location]:
        """Place one variable's buffers, each given with its digest if that is known."""
        medium = sum(INLINE_BYTES <= len(data) < _MEDIUM_BYTES for data, _ in buffers)
        threshold = INLINE_BYTES if medium <= _FEW else _MEDIUM_BYTES
        locations: list[Location] = [b""] * len(buffers)
        bundle: list[tuple[int, memoryview]] = []
        size = 0
        for position, (data, digest) in enumerate(buffers):
            if len(data) >= threshold:
                digest = digest or digest_of(data)
                known = digest in reader_has
                locations[position] = digest if known else self._whole(data, digest, label)
                continue
            bundle.append((position, data))
            size += len(data)
            if size >= _BUNDLE_BYTES:
                self._bundle(bundle, locations, label)
                bundle, size = [], 0
        if bundle:
            self._bundle(bundle, locations, label)
        return locations

    def finish(self, header: Any) -> Payload:
        data = _MAGIC + bytes([FORMAT_VERSION]) + pickle.dumps(header, 5)
        return [_piece(data, ""), *self._pieces]

    def _whole(self, data: memoryview, digest: bytes, label: str) -> Location:
        if digest not in self._by_digest:
            self._pieces.append(Piece(data, digest, label))
            self._by_digest[digest] = len(self._pieces)
        return self._by_digest[digest], 0, len(data)

    def _bundle(
        self, bundle: list[tuple[int, memoryview]], locations: list[Location], label: str
    ) -> None:
        self._pieces.append(_piece(b"".join([data for _, data in bundle]), label))
        start = 0
        for position, data in bundle:
            locations[position] = (len(self._pieces), start, start + len(data))
            start += len(data)


def _piece(data: bytes, label: str) -> Piece:
    return Piece(memoryview(data), digest_of(data) if len(data) >= INLINE_BYTES else b"", label)


def read_header(payload: Payload) -> Any:
    data = payload[0].data if payload else memoryview(b"")
    if len(data) <= len(_MAGIC) or bytes(data[: len(_MAGIC)]) != _MAGIC:
        raise NotSerializable("These bytes are not a value that ipyray stored.")
    if (version := data[len(_MAGIC)]) != FORMAT_VERSION:
        raise NotSerializable(
            f"This value was stored in format {version}, and this ipyray reads format "
            f"{FORMAT_VERSION}. Use the release of ipyray that stored it."
        )
    return pickle.loads(data[len(_MAGIC) + 1 :])


class PayloadContents:
    """Hands out a received payload's bytes. A large piece is given away once, without a copy."""

    def __init__(self, payload: Payload, sent: Payload | None = None, *, reusable: bool = False):
        self._payload = payload
        self._sent = {piece.digest: piece for piece in sent or () if piece.digest}
        self._reusable = reusable
        self.given: dict[bytes, Piece] = {}

    def view(self, location: Location) -> memoryview:
        """The bytes at a location, for reading."""
        if isinstance(location, tuple):
            index, start, stop = location
            return self._payload[index].data[start:stop]
        piece = self._sent[location]
        if digest_of(piece.data) != location:
            raise NotSerializable(f"`{piece.label}` changed in the notebook while the cell ran.")
        return piece.data

    def digest(self, location: Location) -> bytes:
        """The digest of the bytes at a location, or b"" if it would have to be computed."""
        if not isinstance(location, tuple):
            return location
        index, start, stop = location
        piece = self._payload[index]
        return piece.digest if stop - start == len(piece.data) else b""

    def claim(self, location: Location) -> bool:
        """Whether the caller may keep `view(location)` and write to it."""
        digest = self.digest(location)
        if self._reusable or not digest or not isinstance(location, tuple):
            return False
        if digest in self.given or self._payload[location[0]].data.readonly:
            return False
        self.given[digest] = self._payload[location[0]]
        return True
