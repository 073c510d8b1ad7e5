"""What travels with a message through Ray: chunks of large pieces, and Ray references."""

import pickle
from collections.abc import Callable, Iterator
from typing import Any

from ipyray_runtime import references
from ipyray_runtime.engine import inside, private_locations
from ipyray_runtime.engine.interface import EngineError
from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.protocol import CHUNK_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import SharedChunks, large_pieces, payloads_of
from ipyray_runtime.shipping import Payload, Piece
from ipyray_runtime.shipping.wire import Outgoing, chunks, open_payload
from ipyray_runtime.worker.sharing.mappings import Mappings
from ipyray_runtime.worker.spare_memory import SPARE

# Chunks under a piece's digest, and a reference, in a list, under its key.
Attached = dict[Any, Any]

_MAPPINGS = Mappings(private_locations.node_folder)


class LostInput(ObjectLost):
    def __init__(self, label: str) -> None:
        super().__init__(f"`{label}` is no longer in the cluster's object store")
        self.label = label


class _StoredPiece:
    """A piece in the object store, and the `Arrival` of a copy of it."""

    def __init__(self, label: str, stored: list[Any]) -> None:
        self._label, self._stored = label, stored
        self._last = -1, memoryview(b"")

    def chunks(self) -> Iterator[memoryview]:
        return map(self._chunk, range(len(self._stored)))

    def written(self) -> None:
        return None

    def read(self, start: int, stop: int) -> bytes:
        index, offset = divmod(start, CHUNK_BYTES)
        if self._last[0] != index:
            self._last = index, self._chunk(index)
        return bytes(self._last[1][offset : offset + stop - start])

    def _chunk(self, index: int) -> memoryview:
        try:
            return memoryview(inside.fetch(self._stored[index])).cast("B")
        except EngineError:
            raise LostInput(self._label) from None


class Attachments:
    """One run's or call's: those that arrived, and those that leave with its ending."""

    def __init__(self, attached: Attached) -> None:
        self.arrived = attached
        self.outgoing = Outgoing(sampled=True)
        self._leaving: dict[str, tuple[str, object]] = {}

    @property
    def reducers(self) -> dict[type, Callable[[Any], tuple[Any, ...]]]:
        # Not stored: that cycle would pin the inputs in the object store until a collection.
        return dict.fromkeys(inside.REFERENCE_TYPES, self._stand_in)

    def open(self, payload: pb.Payload) -> Payload:
        return open_payload(payload, self._fetch)

    def resolve(self, key: str) -> object:
        if key in self._leaving:
            return self._leaving[key][1]
        try:
            return inside.fetch(self.arrived[key])[0]
        except (EngineError, KeyError):
            raise LostInput(f"Ray reference {key[:8]}") from None

    def declare(self, ending: pb.Ending) -> None:
        for key, (description, _) in self._leaving.items():
            ending.ray_references.add(key=key, description=description)

    def to_yield(self, ending: pb.Ending) -> Iterator[object]:
        """In the order in which the gateway takes them."""
        leaving = [self._leaving[left.key][1] for left in ending.ray_references]
        if leaving:
            # Ray may free a reference inside an item that the gateway has not yet heard of
            # (Ray issue 58080). It knows the first item in advance, so that one carries them all.
            yield leaving
        for reference in leaving:
            yield [reference]
        for piece in large_pieces(payloads_of(ending)):
            yield from self._chunks(piece.digest)

    def to_pass(self) -> Attached:
        """The same things, as an argument or a result of a call between workers."""
        attached: Attached = {digest: list(self._chunks(digest)) for digest in self.outgoing.large}
        return attached | {key: [reference] for key, (_, reference) in self._leaving.items()}

    def _chunks(self, digest: bytes) -> Iterator[pickle.PickleBuffer]:
        # A generator, since Ray resumes a task with `send`, which `yield from` passes on.
        return (pickle.PickleBuffer(chunk) for chunk in chunks(self.outgoing.large[digest].data))

    def _stand_in(self, reference: object) -> tuple[Any, ...]:
        key, description = inside.name_reference(reference)
        if key not in self.arrived:
            self._leaving[key] = (description, reference)
        return references.arrive, (key, description)

    def _fetch(self, piece: pb.Piece) -> Piece:
        arrived = self.arrived[piece.digest]
        stored = _StoredPiece(piece.label, arrived)
        if isinstance(arrived, SharedChunks) and (
            mapped := _MAPPINGS.lend(piece, stored.chunks(), self.arrived, arrived.code)
        ):
            return mapped
        memory = SPARE.take(piece.size)
        for into, chunk in zip(chunks(memory), stored.chunks(), strict=True):
            into[:] = chunk
        return Piece(memory, piece.digest, piece.label, stored)
