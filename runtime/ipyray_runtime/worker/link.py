"""The worker's end of its link to the gateway."""

import collections
import contextlib
import os
import queue
import socket
import threading
import uuid
from collections.abc import Iterator

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began
from ipyray_runtime.protocol.framing import frame, receive
from ipyray_runtime.worker.interrupts import Interruptible, uninterrupted


class RunChannel:
    """One run's share of the link."""

    def __init__(self, link: "GatewayLink", run: str) -> None:
        self._link = link
        self._run = run
        self.interrupts = Interruptible()
        self.inbox: queue.SimpleQueue[pb.Message] = queue.SimpleQueue()

    def send(self, event: pb.Event) -> None:
        self._link.send(pb.FromWorker(run=self._run, event=event))

    def emit(self, output: pb.Output) -> None:
        self.send(pb.Event(output=output))

    def announce_unwinding(self) -> None:
        self._link.send(pb.FromWorker(run=self._run, unwinding=True))


class GatewayLink:
    """The socket to the gateway, which all runs of this process share."""

    def __init__(self, address: str, secret: str, replica: str) -> None:
        self.address = address
        self.open = True
        if address.startswith("unix:"):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(address.removeprefix("unix:"))
        else:
            host, _, port = address.rpartition(":")
            self._socket = socket.create_connection((host, int(port)), 3 * SILENCE_SECONDS)
            self._socket.settimeout(None)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sending = threading.RLock()
        self._state = threading.Lock()
        self._channels: dict[str, RunChannel] = {}
        self._cancelled: collections.deque[str] = collections.deque(maxlen=1000)
        self.send(pb.FromWorker(secret=secret, actor=replica))
        threading.Thread(target=self._listen, name="ipyray-link", daemon=True).start()

    def send(self, message: pb.FromWorker) -> None:
        """Dropped if the gateway has gone: an actor lives on without it."""

        def write() -> None:
            with self._sending, suppress(OSError):
                self._socket.sendall(data)

        if self.open:
            data = frame(message.SerializeToString())
            uninterrupted(write)

    @contextlib.contextmanager
    def channel(self, run: str) -> Iterator[RunChannel | None]:
        """None if the run was cancelled before it got here."""
        channel = RunChannel(self, run)
        with self._state:
            cancelled = run in self._cancelled
            self._channels[run] = channel
        try:
            yield None if cancelled else channel
        finally:
            del self._channels[run]

    def ask(self, question: pb.FromWorker, timeout: float) -> bytes:
        question.run = uuid.uuid4().hex
        with self.channel(question.run) as channel, suppress(queue.Empty):
            assert channel
            self.send(question)
            return channel.inbox.get(timeout=timeout).body
        return b""

    def leave_to_parent(self) -> None:
        """In a forked child, which must not hold the link open after the worker's death."""
        self.open = False
        if (descriptor := self._socket.detach()) >= 0:
            os.close(descriptor)

    def _listen(self) -> None:
        with suppress(OSError, EOFError):
            while True:
                self._take(pb.ToWorker.FromString(receive(self._socket)))
        self.open = False
        self._socket.close()

    def _take(self, message: pb.ToWorker) -> None:
        with self._state:
            channel = self._channels.get(message.run)
            if channel is None and message.interrupt:
                self._cancelled.append(message.run)
        if channel and message.interrupt:
            channel.interrupts.request()
        elif channel:
            channel.inbox.put(message.message)
        elif message.interrupt:
            self.send(pb.FromWorker(run=message.run, event=pb.Event(ending=never_began())))


_link: GatewayLink | None = None
_connecting = threading.Lock()


def link_for(assignment: pb.Assignment) -> GatewayLink:
    global _link
    with _connecting:
        if _link is None or _link.address != assignment.link or not _link.open:
            _link = GatewayLink(assignment.link, assignment.link_secret, assignment.replica)
        return _link


def current_link() -> GatewayLink | None:
    return _link


os.register_at_fork(after_in_child=lambda: _link.leave_to_parent() if _link else None)
