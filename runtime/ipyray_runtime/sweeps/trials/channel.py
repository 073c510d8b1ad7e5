"""A trial's channel to the loop of its sweep. The messages are listed in trial_spec.py."""

import json
import threading
from typing import IO, TYPE_CHECKING, Any, Protocol

from ipyray_runtime.sweeps.store import files

if TYPE_CHECKING:
    from ipyray_runtime.worker.context import RunContext


class LoopChannel(Protocol):
    def tell(self, topic: str, body: dict[str, Any]) -> None: ...

    def ask(self, topic: str, body: dict[str, Any]) -> dict[str, Any]: ...

    def put(self, file: str, write: files.Write) -> None: ...

    def get(self, file: str, into: IO[bytes]) -> None: ...


class WorkerLoopChannel:
    """Through the gateway. Any thread of the trial may use it."""

    def __init__(self, context: "RunContext") -> None:
        self._context = context
        self._one_question = threading.Lock()

    def tell(self, topic: str, body: dict[str, Any]) -> None:
        self._heed_interrupt()
        self._context.send(topic, json.dumps(body).encode())

    def ask(self, topic: str, body: dict[str, Any]) -> dict[str, Any]:
        return dict(json.loads(self._exchange(topic, json.dumps(body).encode())))

    def put(self, file: str, write: files.Write) -> None:
        for chunk in files.chunks(file, write):
            (self._context.send if chunk.last else self._exchange)("put", chunk.SerializeToString())

    def get(self, file: str, into: IO[bytes]) -> None:
        offset = 0
        while data := self._exchange("get", json.dumps({"file": file, "offset": offset}).encode()):
            offset += into.write(data)

    def _exchange(self, topic: str, body: bytes) -> bytes:
        with self._one_question:
            self._heed_interrupt()
            self._context.send(topic, body)
            # If the loop has gone, the gateway cancels this run, and that interrupts the wait.
            while (answer := self._context.receive(timeout=0.25)) is None:
                self._heed_interrupt()
            return answer.body

    def _heed_interrupt(self) -> None:
        """Training code often swallows one. Ending here spares the worker a kill."""
        if self._context.interrupted:
            raise KeyboardInterrupt
