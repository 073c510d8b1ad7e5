"""The client's segments against the gateway's, over a link that the test simulates."""

import asyncio
import random
from concurrent.futures import Future

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipyray.cells.link_status import Meter
from ipyray_runtime.client import segments
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.api.segments import Segments, UnknownMessage
from ipyray_runtime.protocol import MAX_MESSAGE_BYTES
from ipyray_runtime.protocol import gateway_pb2 as pb

DATA = random.Random(0).randbytes(4_000_000)


def answer_of(coroutine):
    with pytest.raises(StopIteration) as done:
        coroutine.send(None)
    return done.value.value


class Link:
    """Calls queue for its bandwidth, and waiting for one moves the clock."""

    def __init__(self, bits, round_trip, cut_after=None):
        self.gateway, self.pace = Segments(), segments.Pace(lambda: self.now)
        self.bits, self.round_trip, self.cut_after = bits, round_trip, cut_after
        self.carried = self.longest = 0

    now = free_at = 0.0

    def begin(self, method, segment):
        size = len(segment.data) if method == "Put" else segment.size
        if self.cut_after is not None and self.carried > self.cut_after:
            self.cut_after = None
            raise ConnectionError
        self.carried += size
        self.free_at = max(self.free_at, self.now) + 8 * size / self.bits
        done_at = self.free_at + self.round_trip
        self.longest = max(self.longest, done_at - self.now)
        answer, future = answer_of(getattr(self.gateway, method.lower())(segment)), Future()

        def result():
            self.now = max(self.now, done_at)
            return answer

        future.result = result
        return future

    def send(self):
        return segments.send(self.begin, self.pace, DATA, lambda *_: None)

    def fetch(self, header, into):
        return segments.fetch(self.begin, self.pace, header, into, lambda *_: None)


@pytest.mark.parametrize("bits", [1e6, 2e6, 7e6, 2e7])
@pytest.mark.parametrize("round_trip", [0.001, 0.3])
def test_the_link_is_kept_full_and_nothing_waits_long_behind_a_message(bits, round_trip):
    link = Link(bits, round_trip)
    assert link.gateway.whole(link.send().SerializeToString()) == DATA
    assert link.longest < 2.5
    assert link.now < 8 * len(DATA) / bits + 5 * round_trip + 0.1


@given(st.integers(0, len(DATA) - 1))
def test_a_message_that_was_cut_goes_on_from_where_it_stopped(cut_after):
    up, down = Link(2e6, 0.1, cut_after // 2), Link(2e6, 0.1, cut_after // 2)
    (header, fetched), into = down.gateway.offer(DATA), bytearray()
    for attempt in (up.send, lambda: down.fetch(header, into)):
        with pytest.raises(ConnectionError):
            attempt()
    assert up.gateway.whole(up.send().SerializeToString()) == down.fetch(header, into) == DATA
    assert max(up.carried, down.carried) < len(DATA) + 500_000
    assert fetched.is_set()


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(1, 40))), st.randoms())
def test_segments_may_overlap_and_come_in_any_order(spans, shuffler):
    gateway, spans = Segments(), [*spans, *((start, 10) for start in range(0, 100, 10))]
    shuffler.shuffle(spans)
    for start, size in spans:
        part = DATA[:100][start : start + size]
        answer_of(gateway.put(pb.Segment(key=b"k", size=100, offset=start, data=part)))
    assert gateway.whole(segments.Segmented(b"k", 100).SerializeToString()) == DATA[:100]


def test_a_message_that_is_incomplete_or_too_large_is_refused():
    gateway = Segments()
    answer_of(gateway.put(pb.Segment(key=b"k", size=2, data=b"x")))
    with pytest.raises(UnknownMessage):
        gateway.whole(segments.Segmented(b"k", 2).SerializeToString())
    with pytest.raises(IpyrayError, match="256 MiB"):
        asyncio.run(gateway.put(pb.Segment(key=b"l", size=MAX_MESSAGE_BYTES + 1)))


def test_a_meter_leaves_out_what_an_earlier_upload_had_sent():
    meter = Meter(began=0)
    assert meter.describe(0.5, 5_000_000, 20_000_000) == "5 MB of 20 MB"
    meter.describe(1, 5_000_000, 20_000_000)
    # 1 MB in 4 s, and 14 MB to go.
    assert meter.describe(5, 6_000_000, 20_000_000) == "6 MB of 20 MB, 250 KB/s, 0:56 left"
