"""Lends each run a private mapping of a shared file. A new one is slow, so it is used again."""

import _thread
import collections
import ctypes
import mmap
import os
import resource
import time
import weakref
from collections.abc import Callable, Container, Iterable
from pathlib import Path

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import SHARED_SECONDS
from ipyray_runtime.shipping import Piece
from ipyray_runtime.worker.sharing import files, pages
from ipyray_runtime.worker.spare_memory import SPARE, SPARE_BYTES

_SMALLEST_BYTES = 1024**2
# Each takes two descriptors, and the user's code may need its own to be below select()'s 1,024.
_MOST_MAPPINGS = 256
# A written page costs about eight times its copy.
_REWRITTEN_SHARE = 1 / 8


class _Mapping:
    """The `Arrival` of the piece that it is lent as."""

    def __init__(self, file: files.SealedFile, size: int) -> None:
        self.file, self.returned = file, 0.0
        self.memory = mmap.mmap(file.descriptor, size, flags=mmap.MAP_PRIVATE)

    def written(self) -> list[range]:
        return pages.written_ranges(self.memory)

    def read(self, start: int, stop: int) -> bytes:
        return os.pread(self.file.descriptor, stop - start, start)


class Mappings:
    def __init__(self, folder: Callable[[], Path], idle_seconds: float = SHARED_SECONDS) -> None:
        self._folder, self._idle_seconds = folder, idle_seconds
        self._files = weakref.WeakValueDictionary[bytes, files.SealedFile]()
        self._all = weakref.WeakSet[_Mapping]()
        # A finalizer appends to these, on any thread and at any moment, so there is no lock.
        self._idle = collections.deque[_Mapping]()
        self._rewritten = collections.deque[tuple[bytes, int]](maxlen=_MOST_MAPPINGS)
        self._is_expiring = False

    def lend(
        self, piece: pb.Piece, chunks: Iterable[memoryview], needed: Container[bytes], code: int
    ) -> Piece | None:
        """None if the piece is to be copied, as when the same `code` has rewritten it before.

        `needed` has the digests of the run's other pieces.
        """
        digest = piece.digest
        if piece.size < _SMALLEST_BYTES or (digest, code) in self._rewritten.copy():
            return None
        fitting = (it for it in self._idle.copy() if it.file.digest == digest and self._claim(it))
        mapping = next(fitting, None) or self._map(piece, chunks, needed)
        if mapping is None:
            return None
        lent = (ctypes.c_ubyte * piece.size).from_buffer(mapping.memory)
        weakref.finalize(lent, self._give_back, mapping, code).atexit = False
        return Piece(memoryview(lent).cast("B"), digest, piece.label, mapping)

    def _map(
        self, piece: pb.Piece, chunks: Iterable[memoryview], needed: Container[bytes]
    ) -> _Mapping | None:
        most = min(_MOST_MAPPINGS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._make_room(needed, most)
        if len(self._all) >= most or not pages.shows_writes():
            return None
        SPARE.clear()  # which may well hold an earlier copy of this piece
        with suppress(OSError):
            file = self._files.get(piece.digest) or files.find_or_make(
                self._folder(), piece.digest, piece.size, chunks
            )
            self._files[piece.digest] = file
            self._all.add(mapping := _Mapping(file, piece.size))
            if not self._is_expiring:
                self._is_expiring = True
                # No `Thread`, which would count as one that the run has started.
                _thread.start_new_thread(self._keep_expiring, ())
            return mapping
        return None

    def _make_room(self, needed: Container[bytes], most: int) -> None:
        others = [it for it in self._idle.copy() if it.file.digest not in needed]
        size = sum(len(it.memory) for it in others)
        while others and (size > SPARE_BYTES or len(self._all) >= most):
            size -= len(others[0].memory)
            self._claim(others.pop(0))

    def _give_back(self, mapping: _Mapping, code: int) -> None:
        """Its last view has gone. Dropping the written pages shows the file's again."""
        written = mapping.written()
        if sum(map(len, written)) > _REWRITTEN_SHARE * len(mapping.memory):
            self._rewritten.append((mapping.file.digest, code))
            return
        try:
            for part in written:
                mapping.memory.madvise(mmap.MADV_DONTNEED, part.start, len(part))
        except OSError:
            return  # the cell has locked them; a finalizer must not log
        mapping.returned = time.monotonic()
        self._idle.append(mapping)

    def _keep_expiring(self) -> None:
        while True:
            time.sleep(self._idle_seconds / 10)
            self._expire()

    def _expire(self) -> None:
        for mapping in self._idle.copy():
            if time.monotonic() - mapping.returned > self._idle_seconds:
                self._claim(mapping)

    def _claim(self, mapping: _Mapping) -> bool:
        try:
            self._idle.remove(mapping)
        except ValueError:
            return False
        return True
