"""A worker's own ways of taking large inputs, with bytes in place of Ray's objects."""

import pytest

from ipyray_runtime.protocol.payloads import SharedChunks
from ipyray_runtime.shipping.wire import Outgoing, chunks
from ipyray_runtime.worker import attachments
from ipyray_runtime.worker.sharing import mappings, pages


def through_attachments(payload, code=0):
    outgoing = Outgoing()
    message = outgoing.add(payload)
    arrived = {
        key: SharedChunks(map(bytes, chunks(it.data)), code) for key, it in outgoing.large.items()
    }
    return attachments.Attachments(arrived).open(message)


@pytest.fixture
def mapped(monkeypatch, tmp_path):
    """Each piece that is large enough for the object store is mapped."""
    if not pages.shows_writes():
        pytest.skip("this system does not show which pages were written")
    monkeypatch.setattr(attachments, "_MAPPINGS", mappings.Mappings(lambda: tmp_path / "shared"))
    monkeypatch.setattr(mappings, "_SMALLEST_BYTES", 0)
    return through_attachments


@pytest.fixture
def copied(monkeypatch, tmp_path):
    """As on a system that is not Linux."""
    monkeypatch.setattr(attachments, "_MAPPINGS", mappings.Mappings(lambda: tmp_path / "shared"))
    monkeypatch.setattr(pages, "shows_writes", lambda: False)
    return through_attachments


@pytest.fixture(params=["mapped", "copied"])
def deliver(request):
    return request.getfixturevalue(request.param)
