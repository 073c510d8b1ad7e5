"""Puts a label such as `[rank 0]` before each line of the parts that share one cell."""

import json
import uuid
from dataclasses import dataclass

from ipyray_runtime.output.flood import Item
from ipyray_runtime.output.outbox import Outbox
from ipyray_runtime.protocol import gateway_pb2 as pb

_OPEN_LINES = 256
_LINE_CHARACTERS = 10_000

_Key = tuple[str, pb.Output.Kind.ValueType]


@dataclass(slots=True)
class _OpenLine:
    text: str = ""
    display_id: str = ""  # once it has been redrawn with a carriage return


def text_display(kind: pb.Output.Kind.ValueType, display_id: str, text: str) -> Item:
    content = {
        "data": {"text/plain": text},
        "metadata": {},
        "transient": {"display_id": display_id},
    }
    return Item(kind, json.dumps(content), display_id)


class Labels:
    """Holds each part's unfinished line, so that lines of different parts never mix."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._open: dict[_Key, _OpenLine] = {}

    def write(self, label: str, kind: pb.Output.Kind.ValueType, text: str) -> None:
        key = label, kind
        line = self._open.pop(key, None) or _OpenLine()
        *whole, rest = (line.text + text).split("\n")
        if whole and line.display_id:
            self._redraw(label, line, whole.pop(0))
            line = _OpenLine()
        if whole:
            self._outbox.write(kind, "".join(f"[{label}] {_visible(it)}\n" for it in whole))
        if "\r" in rest.rstrip("\r") or (line.display_id and rest):
            # Parts cannot share the one line that a carriage return rewrites.
            self._redraw(label, line, rest)
            rest = _visible(rest) + "\r" * rest.endswith("\r")
        if rest:
            line.text = rest
            self._open[key] = line
        if len(rest) > _LINE_CHARACTERS:
            self._end(key)
        if len(self._open) > _OPEN_LINES:
            self._end(next(iter(self._open)))

    def finish(self) -> None:
        for key in list(self._open):
            self._end(key)

    def _end(self, key: _Key) -> None:
        line = self._open.pop(key)
        if not line.display_id:
            self._outbox.write(key[1], f"[{key[0]}] {_visible(line.text)}\n")

    def _redraw(self, label: str, line: _OpenLine, text: str) -> None:
        kind = pb.Output.UPDATE_DISPLAY if line.display_id else pb.Output.DISPLAY
        line.display_id = line.display_id or uuid.uuid4().hex
        self._outbox.show(text_display(kind, line.display_id, f"[{label}] {_visible(text)}"))


def _visible(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]
