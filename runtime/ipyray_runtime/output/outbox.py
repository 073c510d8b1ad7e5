"""Batches output on its way to a cell. Workers and the kernel each have one for a run."""

import re
import time
from collections.abc import Callable

from ipyray_runtime.output.flood import STREAMS, Flood, Item
from ipyray_runtime.protocol import gateway_pb2 as pb

_BATCH_CHARACTERS = 64_000
# So many messages leave at once, and so come out even if the process then crashes.
_PROMPT_BURST = 200
_PROMPT_PER_SECOND = 20
_OVERWRITTEN = re.compile(r"\r[^\r\n]*(?=\r[^\r\n])")


class Outbox:
    """Keeps order. The owner serializes the calls, and calls `flush` regularly while `busy`."""

    def __init__(self, send: Callable[[Item], None], *, head: int, tail: int) -> None:
        self._send = send
        self._flood = Flood(send, head, tail)
        self._items: list[Item] = []
        self._kind = pb.Output.STDOUT
        self._texts: list[str] = []
        self._characters = 0
        self._prompt = float(_PROMPT_BURST)
        self._refilled = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._texts or self._items or self._flood.holding)

    @property
    def flooded(self) -> bool:
        return self._flood.holding

    def write(self, kind: pb.Output.Kind.ValueType, text: str) -> None:
        if kind != self._kind:
            self._close_text()
            self._kind = kind
        self._texts.append(text)
        self._characters += len(text)
        if self._characters > _BATCH_CHARACTERS:
            self.flush()
        elif self._prompt >= 1 and "\n" in text:
            self.hurry()

    def show(self, item: Item) -> None:
        """Queue a display message. It replaces those still queued that nobody would see."""
        self._close_text()
        if item.kind == pb.Output.CLEAR:
            self._items = [kept for kept in self._items if kept.kind == pb.Output.UPDATE_DISPLAY]
        elif item.kind == pb.Output.UPDATE_DISPLAY:
            self._items = [
                kept
                for kept in self._items
                if (kept.kind, kept.display_id) != (item.kind, item.display_id)
            ]
        self._items.append(item)
        self._characters += len(item.text)
        if self._characters > _BATCH_CHARACTERS:
            self.flush()
        else:
            self.hurry()

    def announce(self, line: str, kind: pb.Output.Kind.ValueType = pb.Output.STDOUT) -> None:
        """Send a line that a flood of other text must not hide."""
        self.flush()
        self._flood.add(Item(kind, line), apart=True)

    def hurry(self) -> None:
        """Flush, unless that has been asked for too often of late."""
        if self._prompt >= 1:
            self._prompt -= 1
            self.flush()

    def flush(self) -> None:
        now = time.monotonic()
        self._prompt = min(
            _PROMPT_BURST, self._prompt + (now - self._refilled) * _PROMPT_PER_SECOND
        )
        self._refilled = now
        self._close_text()
        items, self._items, self._characters = self._items, [], 0
        for item in items:
            if item.kind == pb.Output.CLEAR:
                self._flood.restart()
                self._send(item)
            else:
                self._flood.add(item)
        self._flood.tick()

    def finish(self) -> None:
        """Send all that is left, the end of a flood too."""
        if self.busy:
            self.flush()
            self._flood.finish()

    def _close_text(self) -> None:
        if not self._texts:
            return
        texts, self._texts = self._texts, []
        text = "".join(texts)
        if text.count("\r") > 10:
            text = _OVERWRITTEN.sub("", text)
        last = self._items[-1] if self._items else None
        if last is not None and last.kind in STREAMS and last.kind == self._kind:
            last.text += text
        else:
            self._items.append(Item(self._kind, text))
