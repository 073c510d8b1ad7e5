"""Moving large pieces between a client and its gateway, one bounded chunk at a time."""

import contextlib
import mmap
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from ipyray_runtime.client.gateway import Client
from ipyray_runtime.protocol import CHUNK_BYTES, WINDOW_NAME, actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.shipping import Payload
from ipyray_runtime.shipping.wire import Outgoing, chunks, fresh_memory, open_payload

# Told the piece's label, the bytes moved so far and the bytes in all.
Progress = Callable[[str, int, int], None]

# A chunk may wait for the store to spill, or crawl over a slow network.
CHUNK_SECONDS = 120.0
_CHUNKS_AT_ONCE = 2


class _Window:
    """Shared memory that the gateway reads and writes. It goes with this process."""

    def __init__(self) -> None:
        descriptor = os.memfd_create(WINDOW_NAME)
        os.ftruncate(descriptor, CHUNK_BYTES)
        self.memory = memoryview(mmap.mmap(descriptor, CHUNK_BYTES))
        self.message = pb.Window(pid=os.getpid(), fd=descriptor)


_spare_windows: list[_Window] = []


@contextlib.contextmanager
def _window(client: Client) -> Iterator[_Window | None]:
    if not (client.local and hasattr(os, "memfd_create")):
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


def upload(
    client: Client,
    holder: str,
    origin: pb.Origin,
    outgoing: Outgoing,
    progress: Progress | None = None,
) -> None:
    """Send the large pieces that the gateway lacks, and pin them all for the job `holder`."""
    if not outgoing.large:
        return
    wanted = [
        pb.Piece(digest=digest, size=piece.data.nbytes, label=piece.label)
        for digest, piece in outgoing.large.items()
    ]
    reservation = pb.Reservation(job=holder, kernel=origin.kernel, origin=origin, pieces=wanted)
    missing = client.call("Gateway/Reserve", reservation, pb.Reservation).pieces

    def send(chunk: pb.Chunk, data: memoryview) -> None:
        with _window(client) as window:
            if window:
                window.memory[: data.nbytes] = data
                chunk.window.CopyFrom(window.message)
            else:
                chunk.data = bytes(data)
            client.call("Gateway/PutChunk", chunk, pb.Empty, CHUNK_SECONDS)

    moves = [(piece, outgoing.large[piece.digest].data) for piece in missing]
    _move(client, moves, send, progress)


def download(client: Client, payload: pb.Payload, progress: Progress | None = None) -> Payload:
    moves: list[tuple[pb.Piece, memoryview]] = []

    def allocate(piece: pb.Piece) -> memoryview:
        if piece.HasField("filed"):
            wanted = pb.Chunk(filed=piece.filed, size=piece.size)
            return memoryview(bytearray(client.call("Gateway/GetChunk", wanted, pb.Chunk).data))
        moves.append((piece, fresh_memory(piece.size)))
        return moves[-1][1]

    def receive(chunk: pb.Chunk, into: memoryview) -> None:
        with _window(client) as window:
            if window:
                chunk.window.CopyFrom(window.message)
            answer = client.call("Gateway/GetChunk", chunk, pb.Chunk, CHUNK_SECONDS)
            into[:] = window.memory[: into.nbytes] if window else answer.data

    opened = open_payload(payload, allocate)
    if moves:
        _move(client, moves, receive, progress)
    return opened


def _move(
    client: Client,
    moves: list[tuple[pb.Piece, memoryview]],
    move_chunk: Callable[[pb.Chunk, memoryview], None],
    progress: Progress | None,
) -> None:
    """Two chunks are under way at once, so that the two ends copy at the same time."""
    total, done = sum(piece.size for piece, _ in moves), 0
    pool = ThreadPoolExecutor(_CHUNKS_AT_ONCE, thread_name_prefix="ipyray-transfer")
    try:
        pending = []
        for piece, whole in moves:
            for index, data in enumerate(chunks(whole)):
                chunk = pb.Chunk(digest=piece.digest, index=index, size=data.nbytes)
                pending.append((piece.label, data.nbytes, pool.submit(move_chunk, chunk, data)))
        for label, size, future in pending:
            # A chunk's own deadline is long, so a lost cluster is noticed by asking beside it.
            while wait([future], timeout=2).not_done:
                client.act(actions.ping())
                if progress:
                    progress(label, done, total)
            future.result()
            done += size
            if progress:
                progress(label, done, total)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
