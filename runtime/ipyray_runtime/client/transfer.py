"""Moving large pieces between a client and its gateway, without the blocks that both have."""

import contextlib
import functools
import mmap
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ipyray_runtime.client.gateway import Client
from ipyray_runtime.client.loads import (
    LOCAL_CALL_BYTES,
    ChunkMove,
    Load,
    Progress,
    carry_all,
    link_rate,
)
from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.log import ignored, suppress
from ipyray_runtime.protocol import CHUNK_BYTES, WINDOW_NAME, blocks, compression
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import is_large
from ipyray_runtime.shipping import Payload, SentInputs
from ipyray_runtime.shipping.wire import Outgoing, chunks, fresh_memory, open_payload

# A chunk may wait for the store to spill.
CHUNK_SECONDS = 120.0


class _Window:
    """Shared memory that the gateway reads and writes. It goes with this process."""

    def __init__(self) -> None:
        descriptor = os.memfd_create(WINDOW_NAME)
        os.ftruncate(descriptor, CHUNK_BYTES)
        self.memory = memoryview(mmap.mmap(descriptor, CHUNK_BYTES))
        self.message = pb.Window(pid=os.getpid(), fd=descriptor)


_spare_windows: list[_Window] = []


@contextlib.contextmanager
def _window(client: Client, load: Load) -> Iterator[_Window | None]:
    wanted = load.size > LOCAL_CALL_BYTES and not load.moves[0].chunk.HasField("filed")
    if not (wanted and client.local and hasattr(os, "memfd_create")):
        yield None
        return
    try:
        window = _spare_windows.pop()
    except IndexError:
        window = _Window()
    try:
        yield window
    except BaseException:
        os.close(window.message.fd)  # the gateway may still be writing to it
        raise
    _spare_windows.append(window)


class _Whole(NamedTuple):
    """A piece that is to be moved. Its first `alike` bytes may be those of a piece over there."""

    piece: pb.Piece
    memory: memoryview
    alike: int


def upload(
    client: Client,
    holder: str,
    origin: pb.Origin,
    outgoing: Outgoing,
    progress: Progress | None = None,
) -> None:
    """Send what the gateway lacks of the large pieces, and pin them all for the job `holder`."""
    if not outgoing.large:
        return
    reservation = pb.Reservation(job=holder, kernel=origin.kernel, origin=origin)
    for digest, piece in outgoing.large.items():
        sample = blocks.sample_of(piece.data)
        reservation.pieces.add(
            digest=digest, size=len(piece.data), label=piece.label, sample=sample
        )

    def send_missing(*, on_bases: bool) -> None:
        wholes = [
            _Whole(it, outgoing.large[it.digest].data, min(it.size, it.base_size) * on_bases)
            for it in client.call("Gateway/Reserve", reservation, pb.Reservation).pieces
        ]
        earlier = sum(
            min(CHUNK_BYTES, whole.piece.size - index * CHUNK_BYTES)
            for whole in wholes
            for index in whole.piece.stored
        )
        carry_all(
            client, _plan(client, wholes), functools.partial(_send, client), progress, earlier
        )

    try:
        send_missing(on_bases=True)
    except ObjectLost:  # a base, with its node
        ignored()
        send_missing(on_bases=False)


def download(
    client: Client,
    payload: pb.Payload,
    progress: Progress | None = None,
    sent: SentInputs | None = None,
) -> Payload:
    """A piece that is like one of those that were `sent` starts as a copy of it, as it is now."""
    wholes: list[_Whole] = []
    has_samples = any(piece.sample for piece in payload.pieces)
    own = sent.readable_pieces() if sent and has_samples else []
    similar = blocks.SimilarPieces((blocks.sample_of(it.data), it.data) for it in own)

    def allocate(piece: pb.Piece) -> memoryview:
        memory = fresh_memory(piece.size) if is_large(piece) else memoryview(bytearray(piece.size))
        base = (similar.nearest(piece.sample) or memoryview(b""))[: piece.size]
        memory[: len(base)] = base
        wholes.append(_Whole(piece, memory, len(base)))
        return memory

    opened = open_payload(payload, allocate)
    if wholes:
        moves = [move for move in _plan(client, wholes) if move.memories]
        carry_all(client, moves, functools.partial(_receive, client), progress)
    return opened


def _plan(client: Client, wholes: Sequence[_Whole]) -> list[ChunkMove]:
    """Each chunk that the other side lacks: all of it, or the blocks in which it differs."""
    theirs = _their_digests(client, wholes)
    moves = []
    for piece, whole, _ in wholes:
        filed = piece.filed if piece.HasField("filed") else None
        for index, memory in enumerate(chunks(whole)):
            if index in piece.stored:
                continue
            chunk = pb.Chunk(digest=piece.digest, index=index, size=len(memory), filed=filed)
            move = ChunkMove(piece.label, chunk, [memory])
            if digests := theirs.get((piece.digest, index)):
                ours = blocks.block_digests(memory)
                differing = blocks.differing_blocks(len(memory), ours, bytes(digests))
                if len(differing) < blocks.block_count(len(memory)):
                    chunk.base, chunk.blocks[:] = piece.base, differing
                    move = ChunkMove(piece.label, chunk, blocks.blocks_of(memory, differing), True)
            moves.append(move)
    return moves


def _their_digests(client: Client, wholes: Sequence[_Whole]) -> dict[tuple[bytes, int], memoryview]:
    """Of the blocks of each chunk that is to be compared: its base's, or else its own."""
    found, moves = {}, []
    for piece, _, alike in wholes:
        digest, size = (piece.base, piece.base_size) if piece.base else (piece.digest, piece.size)
        for index, start in enumerate(range(0, alike, CHUNK_BYTES)):
            if index not in piece.stored and (piece.digest, index) not in found:
                count = blocks.block_count(min(CHUNK_BYTES, size - start))
                into = found[piece.digest, index] = memoryview(
                    bytearray(count * blocks.DIGEST_BYTES)
                )
                chunk = pb.Chunk(digest=digest, index=index)
                moves.append(ChunkMove(piece.label, chunk, [into], True))

    def receive(load: Load) -> None:
        answer = client.call("Gateway/HashBlocks", load.request(), pb.Chunk, CHUNK_SECONDS)
        for chunk, move in zip((answer, *answer.more), load.moves, strict=True):
            blocks.spread(chunk.data, move.memories)

    with suppress(ObjectLost):
        carry_all(client, moves, receive)
        return found
    return {}


def _send(client: Client, load: Load) -> None:
    request = load.request()
    with _window(client, load) as window:
        if window:
            blocks.join_into(window.memory, load.moves[0].memories)
            request.window.CopyFrom(window.message)
        else:
            for chunk, move in zip((request, *request.more), load.moves, strict=True):
                compression.fill(chunk, b"".join(move.memories), link_rate(client, sending=True))
        client.call("Gateway/PutChunk", request, pb.Empty, CHUNK_SECONDS)


def _receive(client: Client, load: Load) -> None:
    request = load.request()
    for chunk in (request, *request.more):
        chunk.link_rate = link_rate(client, sending=False)
    with _window(client, load) as window:
        if window:
            request.window.CopyFrom(window.message)
        answer = client.call("Gateway/GetChunk", request, pb.Chunk, CHUNK_SECONDS)
        for chunk, move in zip((answer, *answer.more), load.moves, strict=True):
            data = window.memory[: load.size] if window else compression.data_of(chunk)
            blocks.spread(data, move.memories)
