"""The controller's end of its pipe."""

import json
import os
import queue
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import IO, Any

from ipyray_runtime.sweeps.trial_spec import CHUNK_BYTES


class Wire:
    """Only the main thread sends. One other thread listens."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._receipts = threading.Semaphore(0)
        threading.Thread(target=self._listen, name="ipyray-wire", daemon=True).start()

    def tell(self, topic: str, **body: Any) -> None:
        self._pipe.send((topic, json.dumps(body).encode()))

    def put(self, file: str, write: Callable[[IO[bytes]], None]) -> None:
        """Send a file to the run's folder."""
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
            write(spool)
            size = spool.tell()
            spool.seek(0)
            for offset in range(0, size or 1, CHUNK_BYTES):
                last = offset + CHUNK_BYTES >= size
                head = json.dumps({"file": file, "offset": offset, "last": last}).encode()
                self._pipe.send(("put", head + b"\n" + spool.read(CHUNK_BYTES)))
                if not last:
                    self._receipts.acquire()  # If the loop has gone, this process is ended.

    def orders(self) -> Iterator[dict[str, Any]]:
        while not self._orders.empty():
            yield self._orders.get()

    def _listen(self) -> None:
        try:
            while True:
                if body := self._pipe.recv_bytes():
                    self._orders.put(json.loads(body))
                else:
                    self._receipts.release()
        except (EOFError, OSError):
            os._exit(1)  # The worker has gone, and nobody would hear of any more results.
