"""What makes a link outlast its connections: numbers, receipts, resending and a heartbeat."""

import collections

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.framing import frame

LinkMessage = pb.FromWorker | pb.ToWorker

KEPT_BYTES = 64 * 1024 * 1024
_RECEIPT_BYTES = 1024 * 1024
# Silence is counted in heartbeats, so that time in which this process did not run is none.
RECONNECT_BEATS = 3
LOST_BEATS = 60


class LinkState:
    """One end of a link. It does no I/O: its owner writes what `outgoing` gives."""

    def __init__(self, sends: type[LinkMessage]) -> None:
        self._sends = sends
        self._kept: collections.deque[bytes] = collections.deque()  # those after `confirmed`
        self._kept_bytes = self._bytes_since_receipt = 0
        self.confirmed = self.received = 0
        self.answered = False  # on this connection
        self._written = 0
        self._owes_receipt = False
        self._silent_beats = self._connection_silent_beats = 0
        self._patience = RECONNECT_BEATS

    @property
    def full(self) -> bool:
        return self._kept_bytes > KEPT_BYTES

    @property
    def lost(self) -> bool:
        """Whether no connection has been answered for a long time. One may yet be."""
        return self._silent_beats >= LOST_BEATS

    @property
    def due(self) -> bool:
        return self.answered and (self._owes_receipt or self._written < self._last)

    @property
    def _last(self) -> int:
        return self.confirmed + len(self._kept)

    def add(self, message: LinkMessage) -> int:
        """Keep it until the other end has it. Returns its number."""
        body = message.SerializeToString()
        self._kept.append(body)
        self._kept_bytes += len(body)
        return self._last

    def outgoing(self) -> bytes:
        """The receipt comes last, so that whoever waits for one has first had any reply."""
        if not self.answered:
            return b""
        frames = []
        for number in range(max(self._written, self.confirmed) + 1, self._last + 1):
            # Two serialized messages, joined, are one with the fields of both.
            numbered = self._sends(number=number).SerializeToString()
            frames.append(frame(self._kept[number - self.confirmed - 1] + numbered))
            self._written = number
        if self._owes_receipt:
            self._owes_receipt, self._bytes_since_receipt = False, 0
            frames.append(frame(self._sends(received=self.received).SerializeToString()))
        return b"".join(frames)

    def heartbeat(self, greeting: bytes = b"") -> bytes:
        """With a serialized greeting, it is the first message of a connection."""
        beat = self._sends(received=self.received, wants_receipt=True)
        return frame(greeting + beat.SerializeToString())

    def accept(self, message: LinkMessage) -> bool:
        """Whether it is to be acted on, which is so only once."""
        self.answered, self._silent_beats, self._connection_silent_beats = True, 0, 0
        for _ in range(min(message.received - self.confirmed, len(self._kept))):
            self._kept_bytes -= len(self._kept.popleft())
        # A gateway forgets an idle link that has closed, and counts on from the worker's numbers.
        self.confirmed = max(self.confirmed, message.received)
        self._written = max(self._written, self.confirmed)
        if self.received and message.number > self.received + 1:
            raise ConnectionError("a message was skipped")
        self._bytes_since_receipt += message.ByteSize()
        self._owes_receipt |= message.wants_receipt or self._bytes_since_receipt > _RECEIPT_BYTES
        new = not 0 < message.number <= self.received
        self.received = max(self.received, message.number)
        return new

    def restart(self) -> None:
        """On a new connection. Once that is answered, all that is unconfirmed is written again."""
        self.answered, self._written, self._connection_silent_beats = False, 0, 0

    def beat(self) -> bool:
        """Count a heartbeat. Returns whether the connection is to be replaced."""
        if not self._silent_beats:
            self._patience = max(self._patience - 1, RECONNECT_BEATS)
        self._silent_beats += 1
        self._connection_silent_beats += 1
        if self._connection_silent_beats <= self._patience:
            return False
        if self.answered:  # on a slow network, one large message may take this long
            self._patience = min(2 * self._patience, LOST_BEATS)
        self._connection_silent_beats = 0
        return True
