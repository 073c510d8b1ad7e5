"""A widget travels as a copy with the same model id, and is the notebook's own on the way back.

`worker/capture/widgets.py` shows a copy's changes while the cell runs.
"""

import sys
from typing import Any

from ipywidgets import CallbackDispatcher, Widget
from ipywidgets.widgets.widget import _instances
from traitlets import EventHandler

from ipyray_runtime.process_state.library import Library
from ipyray_runtime.protocol.widgets import KNOWN

# In a worker's widget: it is the copy of one that has its callbacks in the notebook.
_COPY = "_ipyray_copy"
_NOT_SENT = {"comm", "log", "_log", "_property_lock", "_states_to_send", "_holding_sync"}
_NOT_SENT |= {"_model_id", "_cross_validation_lock", "_repr_mimebundle_", "notify_change"}


def _on_worker() -> bool:
    return "ipyray_runtime.worker.capture.widgets" in sys.modules


def _reduce(widget: Any) -> tuple[Any, ...]:
    with_callbacks = _on_worker() and _COPY not in vars(widget)

    def sent(values: dict[str, Any]) -> dict[str, Any]:
        """The class stands for callbacks that stay where they are."""
        return {
            name: CallbackDispatcher
            if isinstance(it, CallbackDispatcher) and not with_callbacks
            else it
            for name, it in sorted(values.items())
            if name not in _NOT_SENT and not name.startswith(("_trait_", "_ipyray_"))
        }

    widget.get_state()  # which makes the defaults that a trait has not needed so far
    observers = [
        (handler, name, kind)
        for name, by_kind in (widget._trait_notifiers if with_callbacks else {}).items()
        for kind, handlers in by_kind.items()
        for handler in handlers
        if not isinstance(handler, EventHandler)
    ]
    state = sent(widget._trait_values), sent(vars(widget)), observers, widget.comm is not None
    return _find_or_make, (type(widget), widget._model_id), state, None, None, _set_state


def _find_or_make(cls: Any, model: str) -> Any:
    present = _instances.get(model)
    if present is not None and not getattr(present, "_ipyray_is_mirror", False):
        return present
    widget = cls.__new__(cls)
    widget._model_id = model
    if _on_worker():
        vars(widget).update({KNOWN: True, _COPY: True})
    return widget


def _set_state(widget: Any, state: tuple[Any, ...]) -> None:
    """Without validation or observers, which have had their turn where the change was made."""
    traits, attributes, observers, is_open = state
    for own, arrived in ((widget._trait_values, traits), (vars(widget), attributes)):
        for name, value in arrived.items():
            own[name] = (
                own.get(name, CallbackDispatcher()) if value is CallbackDispatcher else value
            )
    if widget.comm is not None and not is_open:
        widget.close()
    elif widget.comm is not None:
        widget.send_state()
    elif is_open:
        for observer in observers:
            widget.observe(*observer)
        _open(widget)


def _open(widget: Any) -> None:
    mirror = _instances.get(widget._model_id)
    if mirror is None:
        widget.open()
    else:
        widget.comm, mirror.comm = mirror.comm, None


def _forget(returned: bool) -> None:
    for widget in list(_instances.values()):
        vars(widget).pop(KNOWN, None)
        widget.close()


LIBRARY = Library(reducers={Widget: _reduce}, after_run=_forget, covers=[_instances])
