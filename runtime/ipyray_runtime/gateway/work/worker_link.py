"""The gateway's end of one worker's link, which outlasts its connections."""

import asyncio
from collections.abc import Awaitable, Callable

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.link_state import LinkState


class WorkerLink:
    def __init__(self) -> None:
        self.state = LinkState(pb.ToWorker)
        self.writer: asyncio.StreamWriter | None = None
        self.closed = asyncio.Event()  # set while it has no connection
        self.messages_heard = 0  # heartbeats too
        # Asks Ray. Known once a run has started there.
        self.process_has_ended: Callable[[], Awaitable[bool]] | None = None

    def connect(self, writer: asyncio.StreamWriter) -> None:
        self.disconnect()
        self.writer = writer
        self.closed.clear()

    def disconnect(self) -> None:
        if self.writer:
            self.writer.transport.abort()  # `close` would wait to write what is buffered
        self.writer = None
        self.state.restart()
        self.closed.set()

    def send(self, message: pb.ToWorker) -> None:
        if self.state.full and not message.interrupt:
            raise IpyrayError("its worker has too many messages that it has not yet taken")
        self.state.add(message)
        self.flush()

    def flush(self) -> None:
        if self.state.due and self.writer and not self.writer.is_closing():
            self.writer.write(self.state.outgoing())
