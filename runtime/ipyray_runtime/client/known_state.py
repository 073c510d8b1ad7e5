"""Sends of a job's process state only what differs from the last one that the gateway took."""

import zlib

from ipyray_runtime.protocol import gateway_pb2 as pb


class KnownState:
    def __init__(self) -> None:
        self._last: tuple[str, list[bytes]] = "", []  # a job's id, and its pieces' data

    def shorten(self, spec: pb.JobSpec) -> list[bytes]:
        """Returns the data that it has taken out, for `note_taken` or `restore`."""
        job, earlier = self._last
        pieces = spec.work.process_state.pieces
        whole = [piece.data for piece in pieces]
        for piece, data, old in zip(pieces, whole, earlier, strict=False):
            if data and old:
                spec.state_as_in, piece.as_before = job, True
                piece.data = b"" if data == old else _difference(data, old)
        return whole

    def note_taken(self, job: str, whole: list[bytes]) -> None:
        if whole:
            self._last = job, whole

    def restore(self, spec: pb.JobSpec, whole: list[bytes]) -> None:
        spec.state_as_in = ""
        for piece, data in zip(spec.work.process_state.pieces, whole, strict=True):
            piece.data, piece.as_before = data, False


def _difference(data: bytes, old: bytes) -> bytes:
    compressor = zlib.compressobj(1, zdict=old)
    return compressor.compress(data) + compressor.flush()
