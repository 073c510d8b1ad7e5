"""A client's standing call to its gateway, which gives it a notebook's names while it lives."""

import collections
import os
import platform
import socket
import threading
import time

from ipyray_runtime.client.farewell import Farewell
from ipyray_runtime.client.gateway import Client, ReplyStream
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import HEARTBEAT_SECONDS, PROTOCOL_VERSION
from ipyray_runtime.protocol import gateway_pb2 as pb

_FRESH_SECONDS = 3 * HEARTBEAT_SECONDS


def hello(kernel: str, notebook: str = "", jupyter_kernel: str = "") -> pb.Hello:
    return pb.Hello(
        protocol=PROTOCOL_VERSION,
        kernel=kernel,
        notebook=notebook,
        jupyter_kernel=jupyter_kernel,
        python=platform.python_version(),
        host=socket.gethostname(),
        pid=os.getpid(),
    )


class Presence:
    """Joins at once, and raises if it cannot. A thread then keeps the call open."""

    def __init__(self, client: Client, greeting: pb.Hello) -> None:
        self._client = client
        self._greeting = greeting
        greeting.local, greeting.tunnelled = client.local, client.tunnelled
        self._heard = threading.Condition()
        self._failure: IpyrayError | None = None
        self._last_heard = 0.0
        self._closed = False
        self.notices: collections.deque[str] = collections.deque(maxlen=100)
        self._stream = self._open()
        self._take(next(self._stream))
        self._farewell = Farewell(client.cluster, greeting.kernel) if client.tunnelled else None
        threading.Thread(target=self._listen, name="ipyray-presence", daemon=True).start()

    def is_fresh(self) -> bool:
        return time.monotonic() - self._last_heard <= _FRESH_SECONDS

    def latest(self) -> pb.Heartbeat:
        """A heartbeat of the gateway that answers now; waits out a short outage, or raises."""
        with self._heard:
            # The thread is trying again, and the network may have healed just now.
            patience = (2 if self._client.local else 5) * HEARTBEAT_SECONDS if self._failure else 0
            deadline = self._client.clock() + patience
            while not self.is_fresh():
                if self._closed or not self._client.cluster.is_running():
                    raise self._client.lost("its processes have ended")
                if (failure := self._failure) and self._client.clock() >= deadline:
                    raise type(failure)(*failure.args)
                self._heard.wait(0.2)
            return self.heartbeat

    def forget_failure(self) -> None:
        """The gateway is known to answer again, so `latest` should wait for it."""
        self._failure = None

    def close(self) -> None:
        self._closed = True
        self._stream.close()
        if farewell := self._farewell:
            self._farewell = None
            farewell.cancel()

    def _open(self) -> ReplyStream[pb.Heartbeat]:
        def request() -> tuple[str, pb.Hello]:
            self._last_heard = 0.0
            return "Gateway/Join", self._greeting

        return self._client.stream(request, pb.Heartbeat)

    def _take(self, heartbeat: pb.Heartbeat) -> None:
        with self._heard:
            self.heartbeat = heartbeat
            self._greeting.notebook = heartbeat.notebook
            self.notices.extend(heartbeat.notices)
            self._failure, self._last_heard = None, time.monotonic()
            self._heard.notify_all()

    def _listen(self) -> None:
        while not self._closed and self._client.cluster.is_running():
            try:
                for heartbeat in self._stream:
                    self._take(heartbeat)
            except IpyrayError as error:
                with self._heard:
                    self._failure, self._last_heard = error, 0.0
                    self._heard.notify_all()
            time.sleep(0.2)
            self._stream = self._open()
        self._last_heard = 0.0
