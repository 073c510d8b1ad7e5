import pytest

from ipyray_runtime.errors import ObjectLost
from ipyray_runtime.gateway.work.held_results import BYTES_IN_ENDINGS, HeldResults
from ipyray_runtime.protocol import gateway_pb2 as pb

SIZE, COUNT = 80_000, 250


def data_of(number):
    return bytes([number]) * SIZE


def taken(results):
    endings = [pb.Ending() for _ in range(COUNT)]
    for number, ending in enumerate(endings):
        ending.result.pieces.add(data=data_of(number), size=SIZE)
        results.take_small(ending)
    return [ending.result.pieces[0] for ending in endings]


def test_past_the_bound_small_results_leave_their_endings_and_read_back(tmp_path):
    results = HeldResults("job", tmp_path)
    pieces = taken(results)
    assert BYTES_IN_ENDINGS - SIZE < sum(len(piece.data) for piece in pieces) <= BYTES_IN_ENDINGS
    read = [piece.data or results.read(piece.filed, piece.size) for piece in pieces]
    assert read == list(map(data_of, range(COUNT)))


def test_released_results_are_lost(tmp_path):
    results = HeldResults("job", tmp_path)
    last = taken(results)[-1]
    results.clear()
    with pytest.raises(ObjectLost):
        results.read(last.filed, last.size)


def test_a_disk_that_refuses_them_loses_none(tmp_path):
    pieces = taken(HeldResults("job", tmp_path / "absent"))
    assert [piece.data for piece in pieces] == list(map(data_of, range(COUNT)))
