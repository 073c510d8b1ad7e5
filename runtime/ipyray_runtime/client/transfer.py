"""Moving large pieces between a client and its gateway, one bounded chunk at a time."""

import contextlib
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait

from ipyray_runtime.client import observer
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.protocol import CHUNK_BYTES, WINDOW_NAME, actions
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import is_large
from ipyray_runtime.shipping import Payload, SentInputs
from ipyray_runtime.shipping.wire import Outgoing, chunks, fresh_memory, open_payload

# Told the piece's label, the bytes moved so far and the bytes in all.
Progress = Callable[[str, int, int], None]

# A chunk may wait for the store to spill.
CHUNK_SECONDS = 120.0
_CALLS_AT_ONCE = 2
_LOOK_SECONDS = 0.25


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


class _Load(observer.CallObserver):
    """The chunks of one call, each with its memory in this process."""

    def __init__(self, label: str, abandoned: threading.Event) -> None:
        self.label, self._abandoned = label, abandoned
        self.grace = observer.current().grace
        self.chunks: list[pb.Chunk] = []
        self.memories: list[memoryview] = []
        self.size = self.done = 0

    def add(self, chunk: pb.Chunk, memory: memoryview) -> None:
        self.chunks.append(chunk)
        self.memories.append(memory)
        self.size += memory.nbytes

    def request(self) -> pb.Chunk:
        request = pb.Chunk(more=self.chunks[1:])
        request.MergeFrom(self.chunks[0])
        return request

    def link_is_down(self, words: str) -> None:
        if self._abandoned.is_set():
            raise CancelledError

    def moved(self, done: int, total: int, *, sending: bool) -> None:
        self.done = self.size * done // total
        if self._abandoned.is_set():
            raise CancelledError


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

    def send(load: _Load) -> None:
        request = load.request()
        with _window(client) as window:
            if window:
                window.memory[: load.size] = load.memories[0]
                request.window.CopyFrom(window.message)
            else:
                for chunk, memory in zip((request, *request.more), load.memories, strict=True):
                    chunk.data = bytes(memory)
            client.call("Gateway/PutChunk", request, pb.Empty, CHUNK_SECONDS)

    moves = [(piece, outgoing.large[piece.digest].data) for piece in missing]
    _move(client, moves, send, progress)


def download(
    client: Client,
    payload: pb.Payload,
    progress: Progress | None = None,
    sent: SentInputs | None = None,
) -> Payload:
    moves: list[tuple[pb.Piece, memoryview]] = []

    def allocate(piece: pb.Piece) -> memoryview:
        memory = fresh_memory(piece.size) if is_large(piece) else memoryview(bytearray(piece.size))
        moves.append((piece, memory))
        return memory

    def receive(load: _Load) -> None:
        request = load.request()
        with contextlib.nullcontext() if request.HasField("filed") else _window(client) as window:
            if window:
                request.window.CopyFrom(window.message)
            answer = client.call("Gateway/GetChunk", request, pb.Chunk, CHUNK_SECONDS)
            for chunk, memory in zip((answer, *answer.more), load.memories, strict=True):
                memory[:] = window.memory[: load.size] if window else chunk.data

    opened = open_payload(payload, allocate)
    if moves:
        _move(client, moves, receive, progress)
    return opened


def _loads(
    client: Client, moves: list[tuple[pb.Piece, memoryview]], abandoned: threading.Event
) -> list[_Load]:
    """Over a network, short chunks share a call."""
    loads: list[_Load] = []
    for piece, whole in moves:
        for index, memory in enumerate(chunks(whole)):
            if index in piece.stored:
                continue
            if client.local or not loads or loads[-1].size + memory.nbytes > CHUNK_BYTES:
                loads.append(_Load(piece.label, abandoned))
            filed = piece.filed if piece.HasField("filed") else None
            chunk = pb.Chunk(digest=piece.digest, index=index, size=memory.nbytes, filed=filed)
            loads[-1].add(chunk, memory)
    return loads


def _move(
    client: Client,
    moves: list[tuple[pb.Piece, memoryview]],
    carry: Callable[[_Load], None],
    progress: Progress | None,
) -> None:
    """Two calls are under way at once, so that the two ends copy at the same time."""

    def carry_observed(load: _Load) -> None:
        with observer.observed_by(load):
            carry(load)
        load.done = load.size

    abandoned = threading.Event()
    loads = _loads(client, moves, abandoned)
    total = sum(piece.size for piece, _ in moves)
    done = total - sum(load.size for load in loads)
    pool = ThreadPoolExecutor(_CALLS_AT_ONCE, thread_name_prefix="ipyray-transfer")
    try:
        for index, future in enumerate([pool.submit(carry_observed, load) for load in loads]):
            under_way = loads[index : index + _CALLS_AT_ONCE]
            while True:
                if not (pending := wait([future], timeout=_LOOK_SECONDS).not_done):
                    future.result()
                if progress:
                    progress(under_way[0].label, done + sum(it.done for it in under_way), total)
                if not pending:
                    break
                # A chunk's own deadline is long, so a lost cluster is noticed by asking beside it.
                if not client.is_heard():
                    client.act(actions.ping())
            done += under_way[0].size
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
