"""The gateway's channel to the supervisor that started it. Each message is a JSON list."""

import asyncio
import json
import socket
import threading

from ipyray_runtime.protocol.framing import frame, receive


class SupervisorPipe:
    def __init__(self, descriptor: int) -> None:
        self._channel = socket.socket(fileno=descriptor)
        self._one_question = threading.Lock()

    def wait_for_ray(self) -> None:
        receive(self._channel)

    async def ask(self, verb: str, argument: object) -> str:
        """Returns what went wrong, if anything did. The cluster's record is then up to date."""

        def exchange() -> str:
            with self._one_question:
                self._send(verb, argument)
                return receive(self._channel).decode()

        return await asyncio.to_thread(exchange)

    def stop_cluster(self, reason: str, *, normal: bool = False) -> None:
        self._send("stop", [reason, normal])

    def _send(self, verb: str, argument: object) -> None:
        self._channel.sendall(frame(json.dumps([verb, argument]).encode()))
