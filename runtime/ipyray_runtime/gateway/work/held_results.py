"""What a job's endings hold until the job is released, and a bound on the memory that takes."""

import os
import tempfile
from pathlib import Path
from typing import IO

from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.gateway.blobs import Blob
from ipyray_runtime.gateway.values import Reference
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import INLINE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb

# Small results travel inside their endings, which the gateway and the kernel both keep. Past this
# much of one job's, they wait in a file. Ray would keep such small objects in the gateway's memory.
BYTES_IN_ENDINGS = 8 * 1024 * 1024
# A smaller piece is not worth a call of its own.
_SMALLEST_FILED = 1024


class HeldResults:
    def __init__(self, job: str, folder: Path) -> None:
        self._job, self._folder = job, folder
        self._file: IO[bytes] | None = None
        self._filed = 0
        self.small_bytes = 0
        # What each ending holds in the object store, by its position in the job's log.
        self.stored: list[tuple[int, list[Blob], list[Reference]]] = []

    def __bool__(self) -> bool:
        return bool(self.stored or self._file)

    def take_small(self, ending: pb.Ending) -> None:
        for piece in (*ending.result.pieces, *ending.raised.payload.pieces):
            self.small_bytes += (size := len(piece.data))
            if self.small_bytes > BYTES_IN_ENDINGS and size >= _SMALLEST_FILED:
                with suppress(OSError):  # on a full disk, it stays in its ending
                    self._move_to_file(piece)

    def read(self, place: pb.FilePlace, size: int) -> bytes:
        if self._file is None or size > INLINE_BYTES or place.offset + size > self._filed:
            raise ObjectLost("the job and its result have been released")
        return os.pread(self._file.fileno(), size, place.offset)

    def clear(self) -> None:
        self.stored.clear()
        if self._file:
            self._file.close()
        self._file, self.small_bytes = None, 0

    def _move_to_file(self, piece: pb.Piece) -> None:
        # It has no name, so it goes with the gateway.
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        if os.pwrite(self._file.fileno(), piece.data, self._filed) == piece.size:
            piece.filed.job, piece.filed.offset, piece.data = self._job, self._filed, b""
            self._filed += piece.size
