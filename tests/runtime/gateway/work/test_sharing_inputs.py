"""Which runs are told to share their large inputs."""

import pickle

import pytest

from ipyray_runtime.protocol.payloads import SHARED_SECONDS, SharedChunks
from tests.runtime.gateway.rig.scripts import piece_of


@pytest.fixture
def shared(engine, monkeypatch):
    """For each task so far, whether it was to share `x`."""
    found, submit = [], engine.submit

    def note(placement, group, arguments, on_failure):
        found.append(isinstance(arguments[2][piece_of("x")[0].digest], SharedChunks))
        return submit(placement, group, arguments, on_failure)

    monkeypatch.setattr(engine, "submit", note)
    return found


def test_a_maps_items_share(kernel, shared):
    kernel.map("", 3, inputs=["x"]).wait()
    assert set(shared) == {True}


def test_a_lone_cell_shares_when_it_soon_runs_again(cluster, kernel, shared):
    for source in ("print a", "print b", "print a"):
        kernel.submit(source, inputs=["x"]).wait()
    cluster.advance(SHARED_SECONDS)
    kernel.submit("print a", inputs=["x"]).wait()
    assert shared == [False, False, True, False]


def test_the_mark_survives_the_way_to_a_worker():
    chunks = pickle.loads(pickle.dumps(SharedChunks([b"a"], 7)))
    assert (chunks, chunks.code) == ([b"a"], 7)
