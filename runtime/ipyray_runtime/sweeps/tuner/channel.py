"""The controller's end of its channel, whose messages the harness passes on to the loop."""

import json
import os
import queue
import socket
import threading
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import framing
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.store import files


class ControllerChannel:
    """Only the main thread sends. One other thread listens, and fills `requests`."""

    def __init__(self, channel: socket.socket) -> None:
        self.requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._channel = channel
        self._receipts = threading.Semaphore(0)
        threading.Thread(target=self._listen, name="ipyray-channel", daemon=True).start()

    def tell(self, topic: str, **body: Any) -> None:
        self._send(topic, json.dumps(body).encode())

    def put(self, file: str, write: files.Write) -> None:
        for chunk in files.chunks(file, write):
            self._send("put", chunk.SerializeToString())
            if not chunk.last:
                self._receipts.acquire()  # If the loop has gone, this process is ended.

    def _send(self, topic: str, body: bytes) -> None:
        self._channel.sendall(framing.frame(pb.Message(topic=topic, body=body).SerializeToString()))

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                if body := framing.receive(self._channel):
                    self.requests.put(json.loads(body))
                else:
                    self._receipts.release()
        os._exit(1)  # The worker has gone, and nobody would hear of any more results.
