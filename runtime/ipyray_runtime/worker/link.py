"""The worker's end of its link to the gateway."""

import collections
import contextlib
import os
import queue
import select
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import ignored, suppress
from ipyray_runtime.protocol import HEARTBEAT_SECONDS, SILENCE_SECONDS
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began
from ipyray_runtime.protocol.framing import receive
from ipyray_runtime.protocol.link_state import RECONNECT_BEATS, LinkState
from ipyray_runtime.worker.interrupts import Interruptible, uninterrupted

_POLL_SECONDS = 0.05


class RunChannel:
    """One run's share of the link."""

    def __init__(self, link: "GatewayLink", run: str) -> None:
        self._link = link
        self._run = run
        self._start = 0  # the number of its `started`, if the gateway must have that first
        self._dropped_output = False
        self._batch_lock, self._handed_back = threading.Lock(), False
        self.interrupts = Interruptible(self._wait_until_start_is_known)
        self.inbox: queue.SimpleQueue[pb.Message] = queue.SimpleQueue()

    def send(self, event: pb.Event, *, stays: bool = False) -> None:
        link, kind = self._link, event.WhichOneof("what")
        message = pb.FromWorker(run=self._run, event=event, stays=stays)
        message.wants_receipt = kind in ("started", "ending") and link.needs_receipts
        number = link.send(message)
        if message.wants_receipt and kind == "started":
            self._start = number
            if number == 1:  # not yet written, and a crash in loading must have a known worker
                link.wait_for_receipt(number)
        elif message.wants_receipt:
            link.wait_for_receipt(number)  # Ray may end this process with its task
        elif not number and link.open and not self._dropped_output:
            self._dropped_output = True
            self.send(pb.Event(notice="Some output was dropped: the worker's link was down."))

    def go_on(self, ending: pb.Ending) -> bool:
        """End one item of a batch and begin the next, unless the gateway has said otherwise."""
        with self._batch_lock:
            if self._handed_back or self.interrupts.requested:
                return False
            message = pb.FromWorker(run=self._run, event=pb.Event(ending=ending), goes_on=True)
            number = self._link.send(message)
        # What a connection has taken outlives a crash, so then no receipt is needed.
        if not self._link.is_connected:
            self._start = number
        return True

    def hand_back(self) -> None:
        with self._batch_lock:
            self._handed_back = True
            self._link.send(pb.FromWorker(run=self._run, hands_back=True))

    def emit(self, output: pb.Output) -> None:
        self.send(pb.Event(output=output))

    def announce_executing(self) -> None:
        self._link.send(pb.FromWorker(run=self._run, executing=True))

    def announce_unwinding(self) -> None:
        self._link.send(pb.FromWorker(run=self._run, unwinding=True))

    def _wait_until_start_is_known(self) -> None:
        """So the gateway is right when it says that a run has not begun."""
        if not self._link.wait_for_receipt(self._start):
            raise IpyrayError(f"it did not run: its worker could not reach {self._link.address}")


class GatewayLink:
    """The link that all runs of this process share. It reconnects for as long as it is open."""

    def __init__(self, address: str, secret: str, replica: str) -> None:
        self.address = address
        self.open = True
        self.on_give_way: Callable[[], None] = lambda: None
        self._is_actor = bool(replica)
        greeting = pb.FromWorker(secret=secret, actor=replica, link=uuid.uuid4().hex)
        self._greeting = greeting.SerializeToString()
        self._state = LinkState(pb.FromWorker)
        # Reentrant, since a finalizer may print. Only `_writing` is held while a socket blocks.
        self._writing, self._lock = threading.RLock(), threading.RLock()
        self._heard: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._channels: dict[str, RunChannel] = {}
        self._cancelled: collections.deque[str] = collections.deque(maxlen=1000)
        self._next_run: queue.SimpleQueue[pb.NextRun] = queue.SimpleQueue()
        self._staying = False
        self._connect(3 * SILENCE_SECONDS)
        threading.Thread(target=self._listen, name="ipyray-link", daemon=True).start()
        threading.Thread(target=self._beat, name="ipyray-heartbeat", daemon=True).start()

    @property
    def is_connected(self) -> bool:
        return self._state.answered and not self._write_failed

    @property
    def needs_receipts(self) -> bool:
        """A linked actor needs none: it outlives its calls, and itself says which had not begun."""
        return not (self._is_actor and self._state.confirmed)

    def send(self, message: pb.FromWorker) -> int:
        """Returns its number, or 0 if it was dropped: an actor lives on without its gateway."""
        number = 0

        def write() -> None:
            nonlocal number
            with self._writing:
                with self._lock:
                    number = self._state.add(message)
                self._flush()

        # The other kinds come a few to a run.
        while self.open and self._state.full:
            kind = message.event.WhichOneof("what")
            if kind not in ("output", "message"):
                break
            if kind == "output" and self._state.lost:
                return 0
            time.sleep(_POLL_SECONDS)
        if self.open:
            uninterrupted(write)
        return number

    def wait_for_receipt(self, number: int) -> bool:
        while self._state.confirmed < number and self.open and not self._state.lost:
            self._heard.get()
        return self._state.confirmed >= number

    @contextlib.contextmanager
    def channel(self, run: str) -> Iterator[RunChannel | None]:
        """None if the run was cancelled before it got here."""
        channel = RunChannel(self, run)
        with self._lock:
            cancelled = run in self._cancelled
            self._channels[run] = channel
        try:
            yield None if cancelled else channel
        finally:
            del self._channels[run]

    def stay(self) -> None:
        """From now until `next_run` returns, one run that the gateway offers is taken."""
        self._staying = True

    def next_run(self, seconds: float) -> pb.NextRun | None:
        if not self._staying and self._next_run.empty():
            return None
        try:
            return self._next_run.get(timeout=seconds)
        except queue.Empty:
            with self._lock:
                self._staying = False
                return None if self._next_run.empty() else self._next_run.get()

    def _offer(self, message: pb.ToWorker) -> None:
        with self._lock:
            if taken := self._staying:
                self._next_run.put(message.next)
            self._staying = False
        if message.next.assignment and not taken:
            self.send(pb.FromWorker(run=message.run, declined=pb.Declined()))

    def ask(self, question: pb.FromWorker, timeout: float) -> bytes:
        question.run = uuid.uuid4().hex
        with self.channel(question.run) as channel, suppress(queue.Empty):
            assert channel
            self.send(question)
            return channel.inbox.get(timeout=timeout).body
        return b""

    def close(self) -> None:
        self.open = False
        self._disconnect()
        self._wake()

    def leave_to_parent(self) -> None:
        """In a forked child, which must not hold the link open after the worker's death."""
        self.open = False
        if (descriptor := self._socket.detach()) >= 0:
            os.close(descriptor)

    def _connect(self, timeout: float) -> None:
        with contextlib.ExitStack() as on_failure:
            if self.address.startswith("unix:"):
                connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                connection.connect(self.address.removeprefix("unix:"))
            else:
                host, _, port = self.address.rpartition(":")
                connection = socket.create_connection((host, int(port)), timeout)
                on_failure.enter_context(connection)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(None)
            connection.sendall(self._state.heartbeat(self._greeting))
            on_failure.pop_all()
        with self._writing, self._lock:
            self._socket, self._write_failed = connection, False
            self._state.restart()

    def _disconnect(self) -> None:
        """Ends a read or a write that blocks."""
        if self._socket.fileno() >= 0:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _flush(self) -> None:
        with self._writing:
            with self._lock:
                data = self._state.outgoing()
            if data:
                try:
                    self._socket.sendall(data)
                except OSError:  # the listener meets it too, and reconnects
                    ignored()
                    self._write_failed = True

    def _listen(self) -> None:
        while self.open:
            with suppress(OSError, EOFError):
                while self.open:
                    self._hear(pb.ToWorker.FromString(receive(self._socket)))
            self._disconnect()
            with self._writing, self._lock:
                pause = _POLL_SECONDS if self._state.answered else HEARTBEAT_SECONDS
                self._state.restart()
                self._socket.close()
            self._reconnect(pause)

    def _reconnect(self, pause: float) -> None:
        time.sleep(pause)
        while self.open:
            try:
                self._connect(RECONNECT_BEATS * HEARTBEAT_SECONDS)
                return
            except OSError:
                if not self._state.lost:
                    ignored()
            time.sleep(HEARTBEAT_SECONDS)

    def _beat(self) -> None:
        """It never waits for the socket, since it is what ends the others' waits."""
        while self.open:
            time.sleep(HEARTBEAT_SECONDS)
            with self._lock:
                silent = self._state.beat()
            if silent:
                self._disconnect()
            elif self._writing.acquire(blocking=False):
                with suppress(OSError):
                    if self._state.answered and _is_writable(self._socket):
                        self._socket.sendall(self._state.heartbeat())
                self._writing.release()
            self._wake()

    def _wake(self) -> None:
        if self._heard.empty():
            self._heard.put(None)

    def _hear(self, message: pb.ToWorker) -> None:
        with self._lock:
            new, due = self._state.accept(message), self._state.due
        if new and message.HasField("next"):
            self._offer(message)
        elif new and message.run:
            self._take(message)
        elif new and message.give_way:
            self.on_give_way()
        if due:
            self._flush()
        self._wake()

    def _take(self, message: pb.ToWorker) -> None:
        with self._lock:
            channel = self._channels.get(message.run)
            if channel is None and message.interrupt:
                self._cancelled.append(message.run)
        if channel and message.interrupt:
            channel.interrupts.request()
        elif channel and message.hand_back:
            channel.hand_back()
        elif channel:
            channel.inbox.put(message.message)
        elif message.interrupt:
            self.send(pb.FromWorker(run=message.run, event=pb.Event(ending=never_began())))


def _is_writable(connection: socket.socket) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLOUT)
    return bool(poll.poll(0))


_link: GatewayLink | None = None
_connecting = threading.Lock()


def link_for(assignment: pb.Assignment) -> GatewayLink:
    global _link
    with _connecting:
        if _link and _link.address != assignment.link:
            _link.close()  # its gateway has been replaced
        if _link is None or not _link.open:
            _link = GatewayLink(assignment.link, assignment.link_secret, assignment.replica)
        return _link


def current_link() -> GatewayLink | None:
    return _link


os.register_at_fork(after_in_child=lambda: _link.leave_to_parent() if _link else None)
