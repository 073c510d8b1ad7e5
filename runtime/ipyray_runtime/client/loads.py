"""Groups the chunks of a transfer into calls, and keeps two of those under way."""

import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import NamedTuple

from ipyray_runtime.client import observer
from ipyray_runtime.client.gateway import Client
from ipyray_runtime.protocol import CHUNK_BYTES, actions
from ipyray_runtime.protocol import gateway_pb2 as pb

# Told the piece's label, the bytes moved so far and the bytes in all.
Progress = Callable[[str, int, int], None]

_CALLS_AT_ONCE = 2
_LOOK_SECONDS = 0.25
# On one machine, more than this passes quicker through shared memory, which takes one chunk.
LOCAL_CALL_BYTES = 256 * 1024
# The gateway reads or copies a whole chunk for each partial move, though little of it travels.
_MOST_PARTIAL = 16
# Bytes a second. A link is taken to be slow until so much has crossed it in one message.
_ASSUMED_RATE = 2e6
_MEASURED_BYTES = 256 * 1024

_rates = weakref.WeakKeyDictionary[Client, dict[bool, float]]()


def link_rate(client: Client, *, sending: bool) -> float:
    """Bytes a second, as last seen; 0 where there is no network."""
    return 0 if client.local else _rates.get(client, {}).get(sending, _ASSUMED_RATE)


class ChunkMove(NamedTuple):
    """A chunk, and the memory in this process of as much of it as travels."""

    label: str
    chunk: pb.Chunk
    memories: list[memoryview]
    is_partial: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.memories))


class Load(observer.CallObserver):
    """The chunks of one call."""

    def __init__(self, client: Client, label: str, abandoned: threading.Event) -> None:
        self.label, self._client, self._abandoned = label, client, abandoned
        self.grace = observer.current().grace
        self.moves: list[ChunkMove] = []
        self.size = self.done = self._partial = 0
        self.sharing = 1  # how many calls share the link
        self._first: tuple[float, int] | None = None

    def has_room(self, move: ChunkMove) -> bool:
        most = LOCAL_CALL_BYTES if self._client.local else CHUNK_BYTES
        return self.size + move.size <= most and self._partial < _MOST_PARTIAL

    def add(self, move: ChunkMove) -> None:
        self.moves.append(move)
        self.size += move.size
        self._partial += move.is_partial

    def request(self) -> pb.Chunk:
        request = pb.Chunk(more=[move.chunk for move in self.moves[1:]])
        request.MergeFrom(self.moves[0].chunk)
        return request

    def link_is_down(self, words: str) -> None:
        self._first = None
        if self._abandoned.is_set():
            raise CancelledError

    def moved(self, done: int, total: int, *, sending: bool) -> None:
        self.done = self.size * done // total
        began, before = self._first = self._first or (time.monotonic(), done)
        if done - before >= _MEASURED_BYTES:
            rate = self.sharing * (done - before) / max(time.monotonic() - began, 1e-6)
            _rates.setdefault(self._client, {})[sending] = rate
        if self._abandoned.is_set():
            raise CancelledError


def carry_all(
    client: Client,
    moves: Iterable[ChunkMove],
    carry: Callable[[Load], None],
    progress: Progress | None = None,
    done: int = 0,
) -> None:
    """Two calls at once let the two ends copy at the same time. `done` bytes went earlier."""

    def carry_observed(load: Load) -> None:
        load.sharing = min(len(loads), _CALLS_AT_ONCE)
        with observer.observed_by(load):
            carry(load)
        load.done = load.size

    abandoned = threading.Event()
    loads: list[Load] = []
    for move in moves:
        if not (loads and loads[-1].has_room(move)):
            loads.append(Load(client, move.label, abandoned))
        loads[-1].add(move)
    if not loads:
        return
    total = done + sum(load.size for load in loads)
    pool = ThreadPoolExecutor(_CALLS_AT_ONCE, thread_name_prefix="ipyray-transfer")
    try:
        for index, future in enumerate([pool.submit(carry_observed, load) for load in loads]):
            under_way = loads[index : index + _CALLS_AT_ONCE]
            while True:
                if not (pending := wait([future], timeout=_LOOK_SECONDS).not_done):
                    future.result()
                if progress and total:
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
