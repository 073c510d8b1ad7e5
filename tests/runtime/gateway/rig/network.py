"""Connections in memory, which a test can delay, silence or reset."""

import asyncio
import collections


class Connection(asyncio.Transport):
    """One end. What it sends arrives in order, `delay` seconds later."""

    def __init__(self, loop, protocol):
        super().__init__()
        self.delay = 0.0
        self.silent = False  # all that it sends is lost, its end too
        self.peer = None
        self._loop, self._protocol = loop, protocol
        self._in_flight = collections.deque()  # None is the end of the stream
        self._closed = False

    def write(self, data):
        if data and not self._closed:
            self._send(bytes(data))

    def pause_reading(self):
        """Tests set `delay` for that."""

    resume_reading = pause_reading

    def is_closing(self):
        return self._closed

    def close(self):
        if not self._closed:
            self._send(None)
            self._lose(None)

    abort = close

    def silence(self):
        self.silent = self.peer.silent = True

    def reset(self):
        """Both ends get an error, and what is in flight is lost."""
        for end in (self, self.peer):
            end._lose(ConnectionResetError("reset by the test"))

    def _send(self, data):
        self._in_flight.append(data)
        self._loop.call_later(self.delay, self._deliver)

    def _deliver(self):
        data = self._in_flight.popleft()
        if self.peer._closed or self.silent:
            return
        if data is None:
            self.peer._protocol.eof_received()
        else:
            self.peer._protocol.data_received(data)

    def _lose(self, error):
        if not self._closed:
            self._closed = True
            self._loop.call_soon(self._protocol.connection_lost, error)


class Network:
    def __init__(self, loop):
        self._loop = loop
        self.listeners = {}  # a protocol factory for each address
        self._ends = []  # as a selector would hold them, or a silent one's task is collected
        self.blocked = False  # as behind a firewall: new connections are silent

    def connect(self, address):
        """A reader and a writer, whose `transport` is the Connection."""
        reader = asyncio.StreamReader(loop=self._loop)
        ours = asyncio.StreamReaderProtocol(reader, loop=self._loop)
        theirs = self.listeners[address]()
        near, far = Connection(self._loop, ours), Connection(self._loop, theirs)
        near.peer, far.peer = far, near
        self._ends = [*(end for end in self._ends if not end.is_closing()), far]
        near.silent = far.silent = self.blocked
        ours.connection_made(near)
        theirs.connection_made(far)
        return reader, asyncio.StreamWriter(near, ours, reader, self._loop)
