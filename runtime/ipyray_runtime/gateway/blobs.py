"""Large pieces in Ray's object store, by digest.

A blob stays in the store for as long as anything in the gateway refers to it: a job, a kept
value, an actor's definition, a reservation or the cache of recent inputs.
"""

import mmap
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from cachetools import LRUCache
from humanfriendly import format_size

from ipyray_runtime.engine.interface import Engine, EngineError, Stored
from ipyray_runtime.errors import IpyrayError, NotSerializable, ObjectLost
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.protocol import CHUNK_BYTES, WINDOW_NAME
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import chunk_count, large_pieces

CACHE_SHARE = 0.5
CHUNK_SECONDS = 110.0
_WINDOWS_MAPPED = 8


@dataclass(eq=False)
class Blob:
    digest: bytes
    size: int
    label: str
    origin: pb.Origin
    chunks: list[Stored | None]
    node: str = ""  # where a run made it; empty for an upload

    @property
    def complete(self) -> bool:
        return all(chunk is not None for chunk in self.chunks)

    @property
    def cached_id(self) -> str:
        return f"cached/{self.origin.kernel}/{self.label}"


class Blobs:
    def __init__(self, engine: Engine, nodes: Nodes, kernels: Kernels, *, local: bool) -> None:
        self._local = local
        self._engine = engine
        self._nodes = nodes
        self._by_digest: weakref.WeakValueDictionary[bytes, Blob] = weakref.WeakValueDictionary()
        self._reserved: dict[str, tuple[str, list[Blob]]] = {}
        self._windows: LRUCache[int, memoryview] = LRUCache(_WINDOWS_MAPPED)
        # Least recently used first.
        self.cache: dict[bytes, Blob] = {}
        kernels.on_gone.append(lambda kernel: self._forget_kernel(kernel.hello.kernel))

    @property
    def store_bytes(self) -> int:
        return int(self._nodes.by_id[self._nodes.own].resources["object_store_memory"])

    def reserve(self, reservation: pb.Reservation) -> list[pb.Piece]:
        """Pin the pieces until `claim`, and return those that are still to be sent."""
        self._refuse_if_too_large(reservation.pieces)
        blobs = []
        for piece in reservation.pieces:
            blob = self._usable(piece.digest) or self._add(
                piece, reservation.origin, [None] * chunk_count(piece.size)
            )
            blobs.append(blob)
        _, earlier = self._reserved.get(reservation.job, ("", []))
        self._reserved[reservation.job] = (reservation.kernel, earlier + blobs)
        return [p for p, blob in zip(reservation.pieces, blobs, strict=True) if not blob.complete]

    def claim(self, holder: str) -> list[Blob]:
        """End a reservation. Its blobs now live for as long as the caller keeps the list."""
        return self._reserved.pop(holder, ("", []))[1]

    def of(self, payloads: Iterable[pb.Payload]) -> list[Blob]:
        blobs = []
        for piece in large_pieces(payloads):
            blob = self._by_digest.get(piece.digest)
            if blob is None or not blob.complete:
                raise ObjectLost(f"`{piece.label}` is no longer in the cluster's object store")
            blobs.append(blob)
        return blobs

    def adopt(self, piece: pb.Piece, chunks: list[Stored], origin: pb.Origin, node: str) -> Blob:
        """Take a piece that a run has made, unless the store has the same bytes already."""
        known = self._usable(piece.digest)
        if known and known.complete:
            return known
        return self._add(piece, origin, list(chunks), node)

    def remember(self, blobs: list[Blob], kernel: str) -> None:
        """Keep what a kernel has just used, so that it need not send it again."""
        if not blobs:
            return
        labels = {blob.label for blob in blobs}
        # Older states of the same variables.
        self.uncache(lambda blob: blob.origin.kernel == kernel and blob.label in labels)
        for blob in blobs:
            self.cache.pop(blob.digest, None)
            self.cache[blob.digest] = blob
        excess = sum(blob.size for blob in self.cache.values()) - CACHE_SHARE * self.store_bytes
        for blob in list(self.cache.values())[: len(self.cache) - len(set(blobs))]:
            if excess > 0:
                excess -= self.cache.pop(blob.digest).size

    def uncache(self, unwanted: Callable[[Blob], bool]) -> None:
        self.cache = {digest: blob for digest, blob in self.cache.items() if not unwanted(blob)}

    def _forget_kernel(self, kernel: str) -> None:
        self._reserved = {job: held for job, held in self._reserved.items() if held[0] != kernel}
        self.uncache(lambda blob: blob.origin.kernel == kernel)
        self._windows.clear()

    def node_of(self, digest: bytes) -> tuple[str, str]:
        """The blob's label, and the node where it was made."""
        blob = self._by_digest.get(digest)
        return (blob.label, blob.node) if blob else ("", "")

    async def put_chunk(self, chunk: pb.Chunk) -> None:
        blob, size = self._locate(chunk)
        data = self._window(chunk.window)[:size] if chunk.HasField("window") else chunk.data
        if len(data) != size:
            raise IpyrayError(f"a chunk of `{blob.label}` has {len(data)} bytes, not {size}")
        try:
            blob.chunks[chunk.index] = await self._engine.put(data, CHUNK_SECONDS)
        except EngineError as error:
            if error.failure.kind != "store full":
                raise
            raise NotSerializable(
                f"`{blob.label}` ({format_size(blob.size)}) does not fit: the object store "
                f"({format_size(self.store_bytes)}) is full, and so is the disk that it spills to"
            ) from None

    async def get_chunk(self, chunk: pb.Chunk) -> pb.Chunk:
        blob, size = self._locate(chunk)
        window = self._window(chunk.window) if chunk.HasField("window") else None

        def hand_over(data: memoryview) -> pb.Chunk:
            if window is None:
                return pb.Chunk(data=bytes(data))
            window[:size] = data
            return pb.Chunk()

        return await self._engine.read(blob.chunks[chunk.index], hand_over, CHUNK_SECONDS)

    def _usable(self, digest: bytes) -> Blob | None:
        blob = self._by_digest.get(digest)
        return None if blob is None or self._nodes.is_dead(blob.node) else blob

    def _add(
        self, piece: pb.Piece, origin: pb.Origin, chunks: list[Stored | None], node: str = ""
    ) -> Blob:
        # A copy, or the blob would keep the whole message that `origin` is a part of.
        own_origin = pb.Origin()
        own_origin.CopyFrom(origin)
        blob = self._by_digest.setdefault(
            piece.digest, Blob(piece.digest, piece.size, piece.label, own_origin, chunks)
        )
        blob.chunks, blob.node = chunks, node  # mends a lost blob for all who hold it
        return blob

    def _locate(self, chunk: pb.Chunk) -> tuple[Blob, int]:
        blob = self._by_digest.get(chunk.digest)
        if blob is None or chunk.index >= len(blob.chunks):
            raise ObjectLost("the value is no longer in the cluster's object store")
        return blob, min(CHUNK_BYTES, blob.size - chunk.index * CHUNK_BYTES)

    def _refuse_if_too_large(self, pieces: Iterable[pb.Piece]) -> None:
        sizes: dict[str, int] = {}
        for piece in pieces:
            sizes[piece.label] = sizes.get(piece.label, 0) + piece.size
        if sum(sizes.values()) > self.store_bytes:
            largest = max(sizes, key=lambda label: sizes[label])
            larger = (
                "give the cluster a larger --object-store"
                if self._local
                else f"start Ray on node {self._nodes.name_of(self._nodes.own)} with a "
                "larger --object-store-memory"
            )
            raise NotSerializable(
                f"the inputs take {format_size(sum(sizes.values()))} (`{largest}` takes "
                f"{format_size(sizes[largest])}), and the limit is the size of the object store, "
                f"{format_size(self.store_bytes)}. Load the data in the remote cell, or {larger}."
            )

    def _window(self, window: pb.Window) -> memoryview:
        path = Path(f"/proc/{window.pid}/fd/{window.fd}")
        try:
            if not str(path.readlink()).startswith(f"/memfd:{WINDOW_NAME}"):
                raise IpyrayError("that file is not a window of ipyray's")
            inode = path.stat().st_ino
            if inode not in self._windows:
                descriptor = os.open(path, os.O_RDWR)
                try:
                    self._windows[inode] = memoryview(mmap.mmap(descriptor, CHUNK_BYTES))
                finally:
                    os.close(descriptor)
        except OSError as error:
            raise IpyrayError(f"the gateway cannot share memory with its client: {error}") from None
        return self._windows[inode]
