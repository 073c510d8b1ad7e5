"""The worker's `sys.stdout` and `sys.stderr`."""

import io
import os
from collections.abc import Callable
from typing import Any

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.worker.capture.descriptors import new_decoder


def write_to(descriptor: int, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    while data:
        data = data[os.write(descriptor, data) :]


class OutputStream(io.TextIOBase):
    """Lives as long as the process, because logging handlers keep the stream that they saw."""

    encoding = "utf-8"
    errors = "backslashreplace"
    line_buffering = True
    mode = "w"

    def __init__(
        self,
        kind: pb.Output.Kind.ValueType,
        deliver: Callable[[pb.Output.Kind.ValueType, str], None],
        hurry: Callable[[], None],
    ) -> None:
        self._kind = kind
        self._descriptor = 1 if kind == pb.Output.STDOUT else 2
        self._deliver = deliver
        self._hurry = hurry
        self._redrawing = False
        self.name = "<stdout>" if kind == pb.Output.STDOUT else "<stderr>"
        self.buffer = _Buffer(self)

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if text:
            self._redrawing = "\r" in text
            self._deliver(self._kind, text)
        return len(text)

    def flush(self) -> None:
        if not self._redrawing:  # a progress line can wait for the next batch
            self._hurry()

    def after_fork(self) -> None:
        """A child has none of our threads and may hold our locks: it writes to the descriptor."""
        parts: list[str] = []

        def flush() -> None:
            text = "".join(parts)
            parts.clear()
            write_to(self._descriptor, text)

        def deliver(_: int, text: str) -> None:
            parts.append(text)
            if "\n" in text or "\r" in text or len(parts) > 1000:
                flush()  # whole lines, so that children do not interleave within one

        self._deliver, self._hurry = deliver, flush

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True

    def reconfigure(self, **_: Any) -> None:
        """Scripts ask for UTF-8 or line buffering, which this stream has already."""

    def close(self) -> None:
        """Stays open: later cells need it."""


class _Buffer(io.RawIOBase):
    def __init__(self, stream: OutputStream) -> None:
        self._stream = stream
        self._decoder = new_decoder()

    def write(self, data: Any) -> int:
        raw = bytes(memoryview(data))
        self._stream.write(self._decoder.decode(raw))
        return len(raw)

    def fileno(self) -> int:
        return self._stream.fileno()

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stays open, also when a `TextIOWrapper` around it is collected."""
