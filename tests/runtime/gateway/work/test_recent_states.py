import random

import pytest

from ipyray_runtime.client.known_state import KnownState
from ipyray_runtime.errors import ErrorCode, IpyrayError
from ipyray_runtime.gateway.work.recent_states import RecentStates
from ipyray_runtime.protocol import gateway_pb2 as pb

SETTINGS, MODULES = (random.Random(seed).randbytes(10_000) for seed in (0, 1))


def spec_of(job, *pieces):
    state = pb.Payload(pieces=[pb.Piece(data=data, size=len(data)) for data in pieces])
    return pb.JobSpec(id=job, work=pb.Work(process_state=state))


def send(client, gateway, *pieces):
    """Returns the bytes that travelled."""
    job = str(hash(pieces))
    spec = spec_of(job, *pieces)
    whole = client.shorten(spec)
    size = spec.ByteSize()
    gateway.complete(spec)
    client.note_taken(job, whole)
    assert spec == spec_of(job, *pieces)
    return size


def test_only_what_has_changed_is_sent():
    ends = KnownState(), RecentStates()
    assert send(*ends, SETTINGS, MODULES) > 20_000
    assert send(*ends, SETTINGS, MODULES) < 100
    send(*ends)  # as an actor's call does
    assert send(*ends, SETTINGS[:5000] + b"changed" + SETTINGS[5000:], MODULES, b"a file") < 400
    assert send(*ends, SETTINGS, b"") < 400


def test_a_gateway_that_lacks_the_earlier_state_asks_for_all():
    client, gateway, spec = KnownState(), RecentStates(), spec_of("next", SETTINGS)
    send(client, RecentStates(), SETTINGS)
    whole = client.shorten(spec)
    with pytest.raises(IpyrayError) as raised:
        gateway.complete(spec)
    assert raised.value._code == ErrorCode.SEND_WHOLE
    client.restore(spec, whole)
    assert spec == spec_of("next", SETTINGS)
