"""Large pieces in Ray's object store, by digest.

A blob stays in the store for as long as anything in the gateway refers to it: a job, a kept
value, an actor's definition, a reservation or the cache of recent inputs.
"""

import asyncio
import math
import mmap
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import FIFOCache, LRUCache
from humanfriendly import format_size

from ipyray_runtime.engine.interface import Engine, EngineError, Result, Stored
from ipyray_runtime.errors import IpyrayError, NotSerializable, ObjectLost
from ipyray_runtime.gateway.kernels import Kernels
from ipyray_runtime.gateway.nodes import Nodes
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import CHUNK_BYTES, WINDOW_NAME, blocks, compression
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import chunk_count, large_pieces

CACHE_SHARE = 0.5
CHUNK_SECONDS = 110.0
_WINDOWS_MAPPED = 8
_ROOM_FOR_RESULTS = 1.25


@dataclass(eq=False)
class Blob:
    """One large piece, as chunks in the object store. A chunk is None until it is uploaded."""

    digest: bytes
    size: int
    label: str
    origin: pb.Origin
    chunks: list[Stored | None]
    node: str = ""  # where a run made it; empty for an upload
    sample: bytes = b""
    # While it is uploaded: the similar blob that has most of its blocks.
    base: "Blob | None" = None
    # When each piece of code was last run with it, by that code's hash.
    readers: dict[int, float] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return all(chunk is not None for chunk in self.chunks)

    @property
    def cached_id(self) -> str:
        return f"cached/{self.origin.kernel}/{self.label}"


class Blobs:
    def __init__(self, engine: Engine, nodes: Nodes, kernels: Kernels, *, local: bool) -> None:
        self._engine, self._nodes, self._local = engine, nodes, local
        self._by_digest: weakref.WeakValueDictionary[bytes, Blob] = weakref.WeakValueDictionary()
        self._reserved: dict[str, tuple[str, list[Blob]]] = {}
        self._windows: LRUCache[int, memoryview] = LRUCache(_WINDOWS_MAPPED)
        # Not an LRUCache, for which listing it in a view would count as use.
        self.cache: FIFOCache[bytes, Blob] = FIFOCache(math.inf, lambda blob: blob.size)
        kernels.on_gone.append(self._forget_kernel)

    @property
    def store_bytes(self) -> int:
        return int(self._nodes.by_id[self._nodes.own].resources["object_store_memory"])

    def reserve(self, reservation: pb.Reservation) -> list[pb.Piece]:
        """Pin the pieces until `claim`, and return those that are still to be sent."""
        self._refuse_if_too_large(reservation.pieces)
        blobs = [
            self._usable(p.digest) or self._add(p, reservation.origin) for p in reservation.pieces
        ]
        _, earlier = self._reserved.get(reservation.job, ("", []))
        self._reserved[reservation.job] = (reservation.kernel, earlier + blobs)
        missing = [it for it in zip(reservation.pieces, blobs, strict=True) if not it[1].complete]
        recent = self.cache.values() if any(piece.sample for piece, _ in missing) else ()
        similar = blocks.SimilarPieces(
            (it.sample, it) for it in recent if it.complete and self._usable(it.digest)
        )
        for piece, blob in missing:
            piece.stored[:] = [i for i, chunk in enumerate(blob.chunks) if chunk is not None]
            blob.base = similar.nearest(piece.sample)
            piece.ClearField("sample")
            if blob.base:
                piece.base, piece.base_size = blob.base.digest, blob.base.size
        return [piece for piece, _ in missing]

    def give_up(self, holder: str) -> None:
        """End the reservation of an upload that was cut. The next goes on from where it stopped."""
        kernel, blobs = self._reserved.pop(holder, ("", []))
        begun = [blob for blob in blobs if any(one is not None for one in blob.chunks)]
        self.remember(begun, kernel, {blob.base for blob in blobs if blob.base})
        for blob in blobs:
            blob.base = None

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

    def adopt(
        self, piece: pb.Piece, yielded: Iterator[Stored], origin: pb.Origin, node: str
    ) -> Blob:
        """Take a piece's chunks from a run, unless the store has the same bytes already."""
        chunks = [next(yielded) for _ in range(chunk_count(piece.size))]
        blob = self._usable(piece.digest)
        if not (blob and blob.complete):
            blob = self._add(piece, origin)
            blob.chunks, blob.node = chunks, node
        return blob

    def remember(self, blobs: list[Blob], kernel: str, current: Collection[Blob] = ()) -> None:
        """Keep what a kernel has just used, so that it need not send it again.

        Older states of the same variables go, unless they may be `current` still.
        """
        if not blobs:
            return
        labels = {blob.label for blob in blobs}
        self.uncache(
            lambda it: it.origin.kernel == kernel and it.label in labels and it not in current
        )
        self.cache.update((blob.digest, blob) for blob in blobs)
        # A small result must not push out the large input that the next cell will need.
        in_use = _ROOM_FOR_RESULTS * sum(blob.size for blob in current)
        limit, latest = max(CACHE_SHARE * self.store_bytes, in_use), len(set(blobs))
        while self.cache.currsize > limit and len(self.cache) > latest:
            self.cache.popitem()

    def uncache(self, unwanted: Callable[[Blob], bool]) -> None:
        for blob in list(filter(unwanted, self.cache.values())):
            del self.cache[blob.digest]

    def _forget_kernel(self, kernel: str) -> None:
        self._reserved = {job: held for job, held in self._reserved.items() if held[0] != kernel}
        self.uncache(lambda blob: blob.origin.kernel == kernel)
        self._windows.clear()

    async def put_chunk(self, chunk: pb.Chunk) -> None:
        blob, size = self.locate(chunk)
        sent = _bytes_in_blocks(chunk, size) if chunk.base else size
        data: bytes | memoryview
        if chunk.HasField("window"):
            data = self._window(chunk.window)[:sent]
        else:
            data = (
                await asyncio.to_thread(compression.data_of, chunk)
                if chunk.compressed
                else chunk.data
            )
        if len(data) != sent:
            raise IpyrayError(f"a chunk of `{blob.label}` has {len(data)} bytes, not {sent}")
        try:
            stored = self._on_base(chunk, size, data) if chunk.base else self._put(data)
            blob.chunks[chunk.index] = await stored
        except EngineError as error:
            if error.failure.kind != "store full":
                raise
            raise NotSerializable(
                f"`{blob.label}` ({format_size(blob.size)}) does not fit: the object store "
                f"({format_size(self.store_bytes)}) is full, and so is the disk that it spills to"
            ) from None
        if blob.complete:
            blob.base = None

    async def _put(self, data: bytes | memoryview) -> Stored:
        return await self._engine.put(data, CHUNK_SECONDS)

    async def _on_base(self, chunk: pb.Chunk, size: int, data: bytes | memoryview) -> Stored:
        """A base's chunk with other blocks in it. Raises ObjectLost, and all is then sent."""
        base, base_size = self.locate(of_base := pb.Chunk(digest=chunk.base, index=chunk.index))
        stored, kept = base.chunks[chunk.index], min(size, base_size)
        is_here = base.node in ("", self._nodes.own)  # or the upload would be lost with that node
        if stored is not None and is_here and size == base_size and not data:
            return stored

        def changed(original: memoryview) -> memoryview:
            memory = memoryview(bytearray(size))
            memory[:kept] = original[:kept]
            blocks.spread(data, blocks.blocks_of(memory, chunk.blocks))
            return memory

        return await self._put(await self._read_if_there(of_base, changed))

    async def get_chunk(self, chunk: pb.Chunk) -> pb.Chunk:
        blob, _ = self.locate(chunk)
        window = self._window(chunk.window) if chunk.HasField("window") else None

        def hand_over(data: memoryview) -> pb.Chunk:
            parts = blocks.blocks_of(data, chunk.blocks) or [data]
            if window is None:
                return compression.fill(pb.Chunk(), b"".join(parts), chunk.link_rate)
            blocks.join_into(window, parts)
            return pb.Chunk()

        return await self._engine.read(blob.chunks[chunk.index], hand_over, CHUNK_SECONDS)

    async def hash_blocks(self, chunk: pb.Chunk) -> pb.Chunk:
        return pb.Chunk(data=await self._read_if_there(chunk, blocks.block_digests))

    async def _read_if_there(self, chunk: pb.Chunk, use: Callable[[memoryview], Result]) -> Result:
        """For a comparison, which the client can do without. So a loss needs no explaining."""
        blob, _ = self.locate(chunk)
        if (stored := blob.chunks[chunk.index]) is not None and self._usable(blob.digest):
            with suppress(EngineError):
                return await self._engine.read(stored, use, CHUNK_SECONDS)
        raise ObjectLost(f"`{blob.label}` is no longer in the cluster's object store")

    def _usable(self, digest: bytes) -> Blob | None:
        blob = self._by_digest.get(digest)
        return None if blob is None or self._nodes.is_dead(blob.node) else blob

    def _add(self, piece: pb.Piece, origin: pb.Origin) -> Blob:
        # A copy, or the blob would keep the whole message that `origin` is a part of.
        new = Blob(piece.digest, piece.size, piece.label, deepcopy(origin), [])
        # A lost blob stays the same object, and is so restored for all who hold it.
        blob = self._by_digest.setdefault(piece.digest, new)
        blob.chunks, blob.node = [None] * chunk_count(piece.size), ""
        blob.sample = piece.sample
        return blob

    def locate(self, chunk: pb.Chunk) -> tuple[Blob, int]:
        """The chunk's blob, and the chunk's size."""
        blob = self._by_digest.get(chunk.digest)
        if blob is None or chunk.index >= len(blob.chunks):
            raise ObjectLost("the value is no longer in the cluster's object store")
        return blob, min(CHUNK_BYTES, blob.size - chunk.index * CHUNK_BYTES)

    def _refuse_if_too_large(self, pieces: Iterable[pb.Piece]) -> None:
        sizes: Counter[str] = Counter()
        for piece in pieces:
            sizes[piece.label] += piece.size
        if sizes.total() > self.store_bytes:
            ((largest, _),) = sizes.most_common(1)
            larger = (
                "give the cluster a larger --object-store"
                if self._local
                else f"start Ray on node {self._nodes.name_of(self._nodes.own)} with a "
                "larger --object-store-memory"
            )
            raise NotSerializable(
                f"the inputs take {format_size(sizes.total())} (`{largest}` takes "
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
                with path.open("r+b", buffering=0) as file:
                    self._windows[inode] = memoryview(mmap.mmap(file.fileno(), CHUNK_BYTES))
        except OSError as error:
            raise IpyrayError(f"the gateway cannot share memory with its client: {error}") from None
        return self._windows[inode]


def _bytes_in_blocks(chunk: pb.Chunk, size: int) -> int:
    starts = (number * blocks.BLOCK_BYTES for number in chunk.blocks)
    return sum(min(blocks.BLOCK_BYTES, size - start) for start in starts)
