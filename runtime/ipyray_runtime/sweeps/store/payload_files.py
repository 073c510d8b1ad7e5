"""A shipped value as one file: a line of JSON that lists its pieces, and then their bytes."""

import json
from typing import IO

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.shipping import Payload, Piece


def write(payload: Payload, file: IO[bytes]) -> None:
    pieces = [[piece.data.nbytes, piece.digest.hex(), piece.label] for piece in payload]
    file.write(json.dumps(pieces).encode() + b"\n")
    for piece in payload:
        file.write(piece.data)


def read(file: IO[bytes]) -> Payload:
    payload = []
    for size, digest, label in json.loads(file.readline()):
        data = memoryview(bytearray(size))
        if file.readinto(data) != size:  # type: ignore[attr-defined]
            raise IpyrayError(f"the file that holds `{label}` has been cut short")
        payload.append(Piece(data=data, digest=bytes.fromhex(digest), label=label))
    return payload
