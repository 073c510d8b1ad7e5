"""Shows a worker's ipywidgets in the notebook. It is imported when ipywidgets has been.

A model is opened there when it is first displayed. Changes are gathered, and sent with the output.
"""

import json
import re
import threading
import traceback
from collections.abc import Iterable
from typing import Any

from ipywidgets import Output, Widget
from ipywidgets.widgets.widget import _instances, _remove_buffers

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.widgets import KNOWN, WidgetMessage
from ipyray_runtime.worker.capture import routing

_REFERENCE = re.compile(r'"IPY_MODEL_([^"]+)"')
# An Output widget is sent whole with each change, so it keeps only its end.
_OUTPUTS_KEPT, _CHARACTERS_KEPT = 200, 100_000
_entered = threading.local()


def install() -> None:
    close = Widget.close

    def close_everywhere(widget: Any) -> None:
        if capture := routing.current_capture():
            _send_changes(capture, widget)  # every widget is closed when its run ends
        if widget.comm is not None and (capture := _live_capture(widget)):
            capture.send_later(widget.model_id, None)
            _emit(capture, WidgetMessage(widget.model_id, "close", {}))
        close(widget)

    Widget._send, Widget.close = _send, close_everywhere
    Output.__enter__, Output.__exit__ = _enter_output, _exit_output


def prepare_display(model: str) -> tuple[bool, dict[str, Any]]:
    """Whether its view can be shown. If not, what to put in the display's content instead."""
    widget, capture = _instances.get(model), routing.current_capture()
    if widget is not None and capture is not None and capture.audience.live_widgets:
        _open(capture, [model])
        return True, {}
    if not isinstance(widget, Output):
        return False, {}
    widget._ipyray_as_display = True
    return False, _as_display(widget)


def _live_capture(widget: Any) -> routing.Capture | None:
    capture = routing.current_capture() if KNOWN in vars(widget) else None
    return capture if capture is not None and capture.audience.live_widgets else None


def _send(widget: Any, message: dict[str, Any], buffers: Any = None) -> None:
    if widget.comm is None:
        return
    capture, model = _live_capture(widget), widget.model_id
    if capture is None:
        if "_ipyray_as_display" in vars(widget):
            with routing.diverted(None):
                routing.publish(pb.Output.UPDATE_DISPLAY, _as_display(widget))
    elif message["method"] == "update":
        changed = vars(widget).setdefault("_ipyray_changed", set())
        changed.update(message["state"], (path[0] for path in message["buffer_paths"]))
        capture.send_later(model, lambda: _send_changes(capture, widget))
    else:
        _send_changes(capture, widget)
        _emit(capture, WidgetMessage(model, "send", message, buffers or ()))


def _send_changes(capture: routing.Capture, widget: Any) -> None:
    if widget.comm is not None and (keys := vars(widget).pop("_ipyray_changed", None)):
        _emit(capture, _state_message(widget, "send", list(keys)))


def _state_message(widget: Any, action: Any, keys: list[str] | None = None) -> WidgetMessage:
    state, paths, buffers = _remove_buffers(widget.get_state(keys))
    data = {"method": "update", "state": state, "buffer_paths": paths}
    return WidgetMessage(widget.model_id, action, data, buffers)


def _open(capture: routing.Capture, models: Iterable[str]) -> None:
    for model in models:
        if (widget := _instances.get(model)) is not None and KNOWN not in vars(widget):
            vars(widget)[KNOWN] = True
            _emit(capture, _state_message(widget, "open"))


def _emit(capture: routing.Capture, message: WidgetMessage) -> None:
    text = message.encoded()
    _open(capture, _REFERENCE.findall(text))
    capture.emit(pb.Output(kind=pb.Output.WIDGET, text=text))


def _enter_output(widget: Any) -> None:
    """A page would gather these outputs by a request's id, which a worker does not have."""
    diversion = routing.diverted(lambda kind, text: _add_output(widget, kind, text))
    diversion.__enter__()
    vars(_entered).setdefault("stack", []).append(diversion)


def _exit_output(widget: Any, _kind: object, error: BaseException | None, _trace: object) -> bool:
    """As in a notebook, an error is shown in the widget, and ends only the `with`."""
    _entered.stack.pop().__exit__(None, None, None)
    if isinstance(error, Exception):
        _add_output(widget, pb.Output.STDERR, "".join(traceback.format_exception(error)))
    return isinstance(error, Exception)


def _add_output(widget: Any, kind: int, text: str) -> None:
    if kind == pb.Output.CLEAR:
        widget._ipyray_stale = json.loads(text)["wait"]
        if not widget._ipyray_stale:
            widget.outputs = ()
        return
    outputs = [] if vars(widget).pop("_ipyray_stale", False) else list(widget.outputs)
    if kind in (pb.Output.STDOUT, pb.Output.STDERR):
        name = "stdout" if kind == pb.Output.STDOUT else "stderr"
        if outputs and outputs[-1].get("name") == name:
            text = outputs.pop()["text"] + text
        outputs.append({"output_type": "stream", "name": name, "text": text[-_CHARACTERS_KEPT:]})
    else:
        content = json.loads(text)
        shown = {"data": content["data"], "metadata": content["metadata"]}
        outputs.append({"output_type": "display_data", **shown})
    widget.outputs = tuple(outputs[-_OUTPUTS_KEPT:])


def _as_display(widget: Any) -> dict[str, Any]:
    """Where widgets are not live, an Output is a display that is updated: rich draws in one."""
    outputs = widget.outputs
    texts = (it.get("text") or it.get("data", {}).get("text/plain", "") for it in outputs)
    data = outputs[0].get("data") if len(outputs) == 1 else None
    return {
        "data": data or {"text/plain": "".join(texts)},
        "metadata": {},
        "transient": {"display_id": widget.model_id},
    }
