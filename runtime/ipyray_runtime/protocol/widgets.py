"""A widget's message from a worker, as the text of an `Output`."""

import base64
import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

# In a worker's widget: its model is open in the notebook.
KNOWN = "_ipyray_known"


class WidgetMessage(NamedTuple):
    """`data` and `buffers` are those of the widget's own comm message."""

    model: str
    action: Literal["open", "send", "close"]
    data: dict[str, Any]
    buffers: Sequence[bytes | memoryview] = ()

    def encoded(self) -> str:
        buffers = [base64.b64encode(bytes(buffer)).decode() for buffer in self.buffers]
        return json.dumps(self._replace(buffers=buffers), default=as_json)  # type: ignore[arg-type]

    @classmethod
    def decoded(cls, text: str) -> "WidgetMessage":
        model, action, data, buffers = json.loads(text)
        return cls(model, action, data, [memoryview(base64.b64decode(it)) for it in buffers])


def as_json(value: object) -> object:
    """What Jupyter's messages make of a value that JSON lacks."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)
