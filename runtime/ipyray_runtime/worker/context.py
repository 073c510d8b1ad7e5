"""What a harness, such as a sweep's, is given to run a cell with."""

import ast
import queue
from typing import Any

from ipyray_runtime.process_state import AppliedState
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.worker.link import RunChannel
from ipyray_runtime.worker.shell import run_cell


class RunContext:
    def __init__(
        self,
        work: pb.Work,
        part: pb.Part,
        namespace: dict[str, Any],
        line: RunChannel,
        visit: AppliedState | None = None,
    ) -> None:
        self.visit = visit
        self.namespace = namespace
        self.part = part
        self.source = work.source
        self.filename = work.filename
        self._line = line

    @property
    def interrupted(self) -> bool:
        """Whether it was asked to stop; a library may have swallowed the KeyboardInterrupt."""
        return self._line.interrupts.requested

    def execute(self, tree: ast.Module | None = None) -> object:
        """Run the cell, or `tree` in its place; return the value of its last expression."""
        return run_cell(self.source, self.filename, self.namespace, tree=tree)

    def send(self, topic: str, body: bytes) -> None:
        self._line.send(pb.Event(message=pb.Message(topic=topic, body=body)))

    def receive(self, timeout: float) -> pb.Message | None:
        try:
            return self._line.inbox.get(timeout=timeout)
        except queue.Empty:
            return None
