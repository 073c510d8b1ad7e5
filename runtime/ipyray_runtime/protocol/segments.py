"""How a large message crosses a network: in segments, with a header in its place in the call.

All calls share one connection. A large message would keep heartbeats waiting behind it for as
long as a slow link takes to carry it, and would start over each time that the link is cut.
"""

from typing import NamedTuple

from ipyray_runtime.protocol import gateway_pb2 as pb

# A client that sends this header takes large replies in segments.
SEGMENTS_HEADER = "ipyray-segments"
# A second's worth of the slowest link that must work, which is 1 Mbit/s.
WHOLE_BYTES = 128 * 1024
# No message begins with this, since no field has the number 0.
_MARK = b"\0"


class Segmented(NamedTuple):
    """Stands for a message that travels through the Segments service."""

    key: bytes
    size: int

    def SerializeToString(self) -> bytes:
        return _MARK + pb.Segment(key=self.key, size=self.size).SerializeToString()

    @classmethod
    def found_in(cls, data: bytes) -> "Segmented | None":
        if not data.startswith(_MARK):
            return None
        header = pb.Segment.FromString(data[1:])
        return cls(header.key, header.size)
