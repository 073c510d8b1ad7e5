"""A loop's end of its channel to the gateway: SweepCommands come in, and LoopMessages go out."""

import os
import queue
import socket
import threading
from typing import Any

from ipyray_runtime.client.gateway import Client
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import framing
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.protocol.faults import to_fault


class GatewayPipe:
    """Other threads only put things in `inbox`."""

    def __init__(self, channel: socket.socket, client: Client, identity: str) -> None:
        self.client = client
        self.identity = identity
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.reusable = True  # until the process has run code of the user's
        self.credentials = b""  # of the open run, which its stored job lacks
        self.answers: list[spb.LoopMessage] = []  # unsent: one for each command that was taken
        self._channel = channel
        threading.Thread(target=self._listen, daemon=True).start()

    def take(self, timeout: float | None) -> Any:
        """A command, a job's events, or None."""
        try:
            item = self.inbox.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(item, spb.SweepCommand):
            self.answers.append(spb.LoopMessage(answers=item.request))
        return item

    def send_answers(self, error: IpyrayError | None = None) -> None:
        while self.answers:
            answer = self.answers.pop(0)
            if error:
                answer.fault.CopyFrom(to_fault(error))
            self.send(answer)

    def note_error(self, error_class: str, message: str) -> None:
        """Of the user's code. The notebook's machine may have a file that the cluster lacks."""
        if error_class == FileNotFoundError.__name__:
            self.send(spb.LoopMessage(missing_file=message))

    def send(self, message: spb.LoopMessage) -> None:
        self._channel.sendall(framing.frame(message.SerializeToString()))

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.inbox.put(spb.SweepCommand.FromString(framing.receive(self._channel)))
        # The gateway has gone. The journal is always whole, and the next gateway wants its lock.
        os._exit(0)
