import collections
import enum

import pytest

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import plain

CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize("value", [None, -0.0, 2**70, "\ud800", ((1, b"x"), {"k": [True, 1j]})])
def test_a_plain_value_comes_back_as_it_was(value):
    assert repr(plain.load(pb.Payload(plain=plain.pack(value)))) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        [bytearray(1)],
        {"f": len},
        {enum.IntEnum("Colour", "RED").RED: 1},
        collections.OrderedDict(),
        "x" * 1001,
        2**9000,
        [0] * 100,
        CYCLE,
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_other_is_left_to_shipping(value):
    assert plain.pack(value) == b""
