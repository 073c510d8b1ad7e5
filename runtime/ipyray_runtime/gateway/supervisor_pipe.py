"""The gateway's line to the supervisor process that started it."""

import asyncio
import threading
from multiprocessing.connection import Connection
from typing import Any

from ipyray_runtime.registry import ClusterRecord


class SupervisorPipe:
    def __init__(self, descriptor: int) -> None:
        self._pipe: Connection[Any, Any] = Connection(descriptor)
        self._one_question = threading.Lock()

    def wait_for_ray(self) -> ClusterRecord:
        record: ClusterRecord = self._pipe.recv()
        return record

    async def ask(self, verb: str, argument: object) -> Any:
        def exchange() -> Any:
            with self._one_question:
                self._pipe.send((verb, argument))
                return self._pipe.recv()

        return await asyncio.to_thread(exchange)

    def stop_cluster(self, reason: str) -> None:
        self._pipe.send(("stop", reason))
