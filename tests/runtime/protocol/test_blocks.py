import random

import pytest

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import blocks, compression
from ipyray_runtime.protocol import gateway_pb2 as pb

MB = 1024**2
RANDOM = random.Random(0).randbytes(4 * MB)


def nearest(data, *others):
    similar = blocks.SimilarPieces((blocks.sample_of(memoryview(it)), it) for it in others)
    return similar.nearest(blocks.sample_of(memoryview(data)))


def test_a_piece_is_like_itself_changed_grown_or_cut():
    for data in (bytes(MB) + RANDOM[MB:], RANDOM + bytes(MB + 1), RANDOM[: 3 * MB // 2]):
        assert nearest(data, RANDOM[::-1], RANDOM, RANDOM[:MB] + bytes(range(256)) * 9000) is RANDOM
    assert nearest(RANDOM[::-1], RANDOM) is None
    assert nearest(b"small", b"small") is None


def test_compression_is_used_only_where_it_saves_time():
    def filled(data, rate):
        chunk = compression.fill(pb.Chunk(), data, rate)
        assert compression.data_of(chunk) == data
        return chunk

    text = b"a line of text, and then the same again\n" * 30_000
    assert len(filled(text, 1e3).data) < len(text) / 20
    assert not any(
        filled(*it).compressed for it in [(text, 0), (text, 1e15), (RANDOM, 1e3), (b"", 1e3)]
    )


def test_a_damaged_chunk_is_refused():
    with pytest.raises(IpyrayError, match="damaged"):
        compression.data_of(pb.Chunk(data=b"no zlib", compressed=True))
