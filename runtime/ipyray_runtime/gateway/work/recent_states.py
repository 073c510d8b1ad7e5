"""Makes a job's process state whole again, from an earlier job's: see client/known_state.py."""

import zlib

from cachetools import LRUCache

from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.protocol import INLINE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb

BYTES_KEPT = 16 * 1024 * 1024


class RecentStates:
    def __init__(self) -> None:
        self._by_job = LRUCache[str, list[bytes]](BYTES_KEPT, getsizeof=_size)

    def complete(self, spec: pb.JobSpec) -> None:
        pieces = spec.work.process_state.pieces
        if spec.state_as_in:
            # It serves once, since its client goes on from this job's.
            if (earlier := self._by_job.pop(spec.state_as_in, None)) is None:
                raise IpyrayError("the earlier settings are gone")._with_code(ErrorCode.SEND_WHOLE)
            for piece, old in zip(pieces, earlier, strict=False):
                if piece.as_before:
                    piece.data, piece.as_before = _patched(old, piece.data), False
            spec.state_as_in = ""
        if pieces and _size(whole := [piece.data for piece in pieces]) <= BYTES_KEPT:
            self._by_job[spec.id] = whole


def _patched(old: bytes, difference: bytes) -> bytes:
    if not difference:
        return old
    return zlib.decompressobj(zdict=old).decompress(difference, INLINE_BYTES)


def _size(pieces: list[bytes]) -> int:
    return 1000 + sum(map(len, pieces))
