"""Compresses a chunk where that takes less time than it saves on the link."""

import time
import zlib

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import CHUNK_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb

_LEVEL = 1
_SLICES, _SLICE_BYTES = 8, 4096
_LEAST_SAVING = 0.1


def fill(chunk: pb.Chunk, data: bytes | memoryview, link_rate: float) -> pb.Chunk:
    """`link_rate` is in bytes a second, or 0 where there is no network."""
    if link_rate and _pays(memoryview(data), link_rate):
        packed = zlib.compress(data, _LEVEL)
        if len(packed) < len(data):
            chunk.data, chunk.compressed = packed, True
            return chunk
    chunk.data = bytes(data)
    return chunk


def data_of(chunk: pb.Chunk) -> bytes:
    if not chunk.compressed:
        return chunk.data
    try:
        return zlib.decompressobj().decompress(chunk.data, CHUNK_BYTES + 1)
    except zlib.error as error:
        raise IpyrayError(f"a compressed chunk is damaged: {error}") from None


def _pays(data: memoryview, link_rate: float) -> bool:
    starts = range(0, len(data), max(_SLICE_BYTES, len(data) // _SLICES))
    trial = b"".join([data[start : start + _SLICE_BYTES] for start in starts])
    began = time.thread_time()
    saved = len(trial) - len(zlib.compress(trial, _LEVEL))
    seconds = time.thread_time() - began
    return saved > _LEAST_SAVING * len(trial) and saved / link_rate > seconds
