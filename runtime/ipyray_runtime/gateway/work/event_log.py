"""A job's events, numbered so that a reader can go on from where it was."""

import asyncio
import bisect
from typing import NamedTuple

from ipyray_runtime.gateway.event_loop import wait_at_most
from ipyray_runtime.protocol import HEARTBEAT_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb

OUTPUT_BYTES_KEPT = 32 * 1024 * 1024
BATCH_BYTES = 2 * 1024 * 1024


class _Entry(NamedTuple):
    position: int
    # A serialized Batch of one event. Joined, such bytes are a Batch of many.
    data: bytes
    is_output: bool


class EventLog:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._output_bytes = 0
        self._grown = asyncio.Event()
        self.end = 0

    def append(self, event: pb.Event, *, wake: bool = True) -> None:
        """Without `wake`, readers get the event with the next one, or with their heartbeat."""
        entry = _Entry(self.end, _serialize(event), event.HasField("output"))
        self._entries.append(entry)
        self.end += 1
        if entry.is_output:
            self._output_bytes += len(entry.data)
            if self._output_bytes > OUTPUT_BYTES_KEPT:
                self._drop_middle_output()
        if wake:
            self.wake()

    def wake(self) -> None:
        self._grown.set()
        self._grown.clear()  # those who were waiting wake all the same

    def endings(self) -> dict[int, pb.Ending]:
        batch = pb.Batch.FromString(b"".join(it.data for it in self._entries if not it.is_output))
        return {event.part: event.ending for event in batch.events if event.HasField("ending")}

    def forget_before(self, position: int) -> None:
        count = self._index(position)
        self._output_bytes -= sum(len(e.data) for e in self._entries[:count] if e.is_output)
        del self._entries[:count]

    def read(self, position: int) -> tuple[bytes, int]:
        """A serialized Batch of the events from `position`, and the position after it."""
        parts, size, after = [], 0, self.end
        for index in range(self._index(position), len(self._entries)):
            entry = self._entries[index]
            if size > BATCH_BYTES:
                after = entry.position
                break
            parts.append(entry.data)
            size += len(entry.data)
        parts.append(pb.Batch(position=after).SerializeToString())
        return b"".join(parts), after

    async def wait(self, position: int) -> None:
        """Until there are events from `position`, or a heartbeat is due."""
        if position >= self.end:
            await wait_at_most(HEARTBEAT_SECONDS, self._grown)

    def _index(self, position: int) -> int:
        return bisect.bisect_left(self._entries, position, key=lambda entry: entry.position)

    def _drop_middle_output(self) -> None:
        """Keep a quarter of the bound at the start, and as much at the end."""
        quarter = OUTPUT_BYTES_KEPT // 4
        notice = _serialize(pb.Event(notice="Some output was dropped: there was too much to keep."))
        kept: list[_Entry] = []
        seen, told = 0, False
        for entry in self._entries:
            seen += len(entry.data) if entry.is_output else 0
            if not entry.is_output or not quarter < seen <= self._output_bytes - quarter:
                kept.append(entry)
            elif not told:
                kept.append(_Entry(entry.position, notice, True))
                told = True
        self._entries = kept
        self._output_bytes = sum(len(entry.data) for entry in kept if entry.is_output)


def _serialize(event: pb.Event) -> bytes:
    return pb.Batch(events=[event]).SerializeToString()
