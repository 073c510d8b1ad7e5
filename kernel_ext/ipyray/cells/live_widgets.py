"""The notebook's side of a worker's ipywidgets. Importing it imports ipywidgets."""

import traceback
from typing import Any

from ipywidgets import Widget
from ipywidgets.widgets.widget import _instances, _put_buffers, _remove_buffers
from traitlets import TraitError

from ipyray_runtime.log import ignored
from ipyray_runtime.protocol.widgets import WidgetMessage


class _Mirror(Widget):  # type: ignore[misc]
    """Holds the state of any kind of widget, until that widget itself comes back, if it does."""

    _ipyray_is_mirror = True

    def __init__(self, model: str, state: dict[str, Any]) -> None:
        self._state = state
        # A page that is reloaded chooses the model's class by these, and not by its state.
        for name in ("_model_name", "_model_module", "_model_module_version"):
            self.set_trait(name, state[name])
        super().__init__(model_id=model)

    def get_state(self, key: Any = None, drop_defaults: bool = False) -> dict[str, Any]:
        return dict(self._state)

    def set_state(self, sync_data: dict[str, Any]) -> None:
        self._state.update(sync_data)


def show(text: str) -> None:
    model, action, data, buffers = WidgetMessage.decoded(text)
    widget, state = _instances.get(model), data.get("state")
    if state is not None:
        _put_buffers(state, data["buffer_paths"], buffers)
    if widget is None:
        if action == "open":
            _Mirror(model, data["state"])
    elif action == "close":
        widget.close()
    elif state is None:
        widget._send(data, buffers)
    else:
        _update(widget, state)


def _update(widget: Any, state: dict[str, Any]) -> None:
    """The page first, since an observer of the change may make another."""
    plain, paths, buffers = _remove_buffers(state)
    widget._send({"method": "update", "state": plain, "buffer_paths": paths}, buffers)
    try:
        widget.set_state(state)
    except TraitError:
        ignored()  # it wants a widget of which there is only a mirror so far
    except Exception as error:
        traceback.print_exception(error)  # an observer's, which must not cost the cell its result
