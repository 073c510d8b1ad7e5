"""The real client's transfers, to a gateway on the fakes: only differing blocks may move."""

import random
import threading
from types import SimpleNamespace

import pytest

from ipyray_runtime.client import loads, transfer
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.blocks import BLOCK_BYTES
from ipyray_runtime.shipping import Piece
from ipyray_runtime.shipping.payload import digest_of
from ipyray_runtime.shipping.wire import Outgoing
from tests.runtime.gateway.rig import engine as fake_engine

CHUNK = 32 * BLOCK_BYTES
DATA = random.Random(0).randbytes(4 * CHUNK + 77)
METHODS = {
    "Reserve": "reserve",
    "PutChunk": "put_chunk",
    "GetChunk": "get_chunk",
    "HashBlocks": "hash_blocks",
}


class Link:
    """Stands in for a client, and counts the bytes."""

    local = False

    def __init__(self, cluster, kernel):
        self.cluster, self.kernel, self.blobs = cluster, kernel, cluster.service.blobs
        self.moved, self.before, self._lock = 0, {}, threading.Lock()

    def is_heard(self):
        return True

    def call(self, method, request, *_):
        name = method.partition("/")[2]
        with self._lock:
            self.before.pop(name, lambda: None)()
            request = type(request).FromString(request.SerializeToString())
            answer = self.cluster.run(getattr(self.cluster.service, METHODS[name])(request))
            self.moved += request.ByteSize() + answer.ByteSize()
        return answer

    def upload(self, data):
        outgoing, self.moved = Outgoing(sampled=True), 0
        message = outgoing.add([Piece(memoryview(data), digest_of(data), "x")])
        transfer.upload(self, "job", pb.Origin(kernel=self.kernel.id), outgoing)
        (blob,) = set(self.blobs.claim("job"))
        self.blobs.remember([blob], self.kernel.id)
        assert b"".join(chunk.data for chunk in blob.chunks) == data and blob.base is None
        return message

    def download(self, message, base):
        sent = SimpleNamespace(readable_pieces=lambda: [Piece(memoryview(base), b"stale", "x")])
        self.moved = 0
        return transfer.download(self, message, sent=sent)[0].data


@pytest.fixture
def link(monkeypatch, start_cluster):
    for module in ("client.transfer", "gateway.blobs", "protocol.payloads", "shipping.wire"):
        monkeypatch.setattr(f"ipyray_runtime.{module}.CHUNK_BYTES", CHUNK)
    monkeypatch.setattr(fake_engine, "STORE_BYTES", 10**8)
    monkeypatch.setattr(loads, "_ASSUMED_RATE", 0)
    cluster = start_cluster()
    return Link(cluster, cluster.join())


def changed(rng):
    """With its length, and how many blocks may differ at most."""
    extra = rng.choice([0, 0, 0, -77, -78, -77 - CHUNK, -BLOCK_BYTES, 1, CHUNK - 77, CHUNK])
    data = bytearray(DATA[: len(DATA) + extra] + rng.randbytes(max(extra, 0)))
    places = [0, CHUNK - 1, CHUNK, len(data) - 1, *rng.choices(range(len(data)), k=4)]
    for place in (places := rng.sample(places, rng.randint(1, 3))):
        data[place] ^= 1
    return bytes(data), (len(places) + 2) * BLOCK_BYTES + max(extra, 0)


@pytest.mark.parametrize("seed", range(20))
def test_only_the_blocks_that_differ_move_either_way(link, seed):
    data, most = changed(random.Random(seed))
    link.upload(DATA)
    assert link.moved > len(DATA)
    message = link.upload(data)
    assert link.moved < most
    assert link.download(message, DATA) == data
    assert link.moved < most


def test_chunks_that_are_alike_are_stored_once(link):
    link.upload(DATA)
    (first,) = link.blobs.cache.values()
    link.upload(b"?" + DATA[1:])
    assert len(link.cluster.engine.store) == len(first.chunks) + 1


@pytest.mark.parametrize("call", ["Reserve", "HashBlocks", "PutChunk"])
def test_all_is_sent_if_the_base_goes_with_its_node(link, call):
    link.cluster.add_node("other")
    link.upload(DATA)
    (base,) = link.blobs.cache.values()
    for held in (base, *base.chunks):
        held.node = "id-other"
    link.before[call] = lambda: link.cluster.engine.kill_node("other")
    link.upload(b"?" + DATA[1:])
    (blob,) = link.blobs.cache.values()
    assert link.moved > len(DATA) and "id-other" not in {it.node for it in blob.chunks}


def test_the_base_lasts_through_an_upload_though_the_cache_drops_it(link):
    link.upload(DATA)
    link.before["HashBlocks"] = link.blobs.cache.clear
    link.upload(b"?" + DATA[1:])
    assert link.moved < 2 * BLOCK_BYTES


def test_an_upload_that_was_cut_goes_on_from_its_base(link):
    def cut():
        raise KeyboardInterrupt

    link.upload(DATA)
    link.before["PutChunk"] = cut
    with pytest.raises(KeyboardInterrupt):
        link.upload(b"?" + DATA[1:])
    link.blobs.give_up("job")
    link.upload(b"?" + DATA[1:])
    assert link.moved < 2 * BLOCK_BYTES
