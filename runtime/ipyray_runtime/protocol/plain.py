"""Small values of Python's own types, which need nothing of shipping but a pickle.

They hold no code, no buffer and no handle. Only kernels and workers read them.
"""

import pickle
from typing import Any

from ipyray_runtime.protocol import gateway_pb2 as pb

MAX_BYTES = 1000
_MAX_OBJECTS = 100
_ATOMS = frozenset({type(None), bool, int, float, complex})


def pack(value: Any) -> bytes:
    """Empty unless it is such a value."""
    found = [value]
    for part in found:
        if type(kind := type(part)) is not type:  # a metaclass may compare classes in its own way
            return b""
        if kind in (tuple, list, dict):
            if len(found) + len(part) > _MAX_OBJECTS:
                return b""
            found += (*part, *part.values()) if kind is dict else part
        elif kind not in _ATOMS and (kind not in (str, bytes) or len(part) > MAX_BYTES):
            return b""
    data = pickle.dumps(value, 5)
    return data if len(data) <= MAX_BYTES else b""


def load(payload: pb.Payload) -> Any:
    return pickle.loads(payload.plain)
