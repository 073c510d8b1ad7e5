"""What a harness, such as a sweep's, is given to run a cell with."""

import ast
import queue
from dataclasses import dataclass
from typing import Any

from ipyray_runtime.process_state import AppliedState
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.worker.link import RunChannel
from ipyray_runtime.worker.shell import run_cell


@dataclass
class RunContext:
    _work: pb.Work
    part: pb.Part
    namespace: dict[str, Any]
    _channel: RunChannel
    process_state: AppliedState | None

    def __post_init__(self) -> None:
        self.source, self.filename = self._work.source, self._work.filename

    @property
    def interrupted(self) -> bool:
        """Whether it was asked to stop; a library may have swallowed the KeyboardInterrupt."""
        return self._channel.interrupts.requested

    def execute(self, tree: ast.Module | None = None) -> object:
        """Run the cell, or `tree` in its place; return the value of its last expression."""
        self._channel.announce_executing()  # a trial's time limit starts here
        return run_cell(self.source, self.filename, self.namespace, tree=tree)

    def send(self, topic: str, body: bytes) -> None:
        self._channel.send(pb.Event(message=pb.Message(topic=topic, body=body)))

    def receive(self, timeout: float) -> pb.Message | None:
        try:
            return self._channel.inbox.get(timeout=timeout)
        except queue.Empty:
            return None
