"""The gateway's end of one worker's link, which outlasts its connections."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import cast

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.gateway.event_loop import later
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.link_state import LinkState


class WorkerLink:
    def __init__(self) -> None:
        self.state = LinkState(pb.ToWorker)
        self.writer: asyncio.StreamWriter | None = None
        self.closed = asyncio.Event()  # set while it has no connection
        self.cut_short = False  # a failed write closed it, perhaps with messages unread
        self._gathering = False
        self.messages_heard = 0  # heartbeats too
        # Asks Ray. Known once a run has started there.
        self.process_has_ended: Callable[[], Awaitable[bool]] | None = None

    def connect(self, writer: asyncio.StreamWriter) -> None:
        self.disconnect()
        self.writer, self.cut_short = writer, False
        self.closed.clear()

    def disconnect(self) -> None:
        if self.writer:
            self.writer.transport.abort()  # `close` would wait to write what is buffered
        self.writer = None
        self.state.restart()
        self.closed.set()

    def read_later(self, seconds: float) -> None:
        """Let messages gather in the socket, since each waking costs more than a quick item."""
        if self.writer and not self._gathering:
            self._gathering, transport = True, cast(asyncio.Transport, self.writer.transport)
            transport.pause_reading()
            later(seconds, self._read_on, transport)

    def _read_on(self, transport: asyncio.Transport) -> None:
        self._gathering = False
        transport.resume_reading()

    def send(self, message: pb.ToWorker) -> None:
        if self.state.full and not message.interrupt:
            raise IpyrayError("its worker has too many messages that it has not yet taken")
        self.state.add(message)
        self.flush()

    def flush(self) -> None:
        if self.state.due and self.writer and not self.writer.is_closing():
            self.writer.write(self.state.outgoing())
