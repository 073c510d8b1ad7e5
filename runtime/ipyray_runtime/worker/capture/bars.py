"""Makes `tqdm.auto` and `tqdm.notebook` draw widgets where those are live, and else a line."""

import functools
import importlib.util
import io
import sys
import uuid
from types import ModuleType
from typing import Any

from ipyray_runtime.import_hooks import when_imported
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.worker.capture import routing


def install() -> None:
    when_imported("tqdm.notebook", _replace_in_notebook)
    when_imported("tqdm.autonotebook", _replace_in_autonotebook)
    when_imported("tqdm.auto", _replace_in_auto)


def _replace_in_notebook(module: ModuleType) -> None:
    # Only now, since importing this module costs a worker IPython and ipywidgets.
    _bar_class().__bases__ = (module.tqdm_notebook,)
    vars(module).update(tqdm=_bar_class(), tqdm_notebook=_bar_class())


def _replace_in_autonotebook(module: ModuleType) -> None:
    def trange(*args: Any, **kwargs: Any) -> Any:
        return _bar_class()(range(*args), **kwargs)

    trange.__module__, trange.__qualname__ = module.__name__, "trange"
    vars(module).update(tqdm=_bar_class(), trange=trange)


def _replace_in_auto(module: ModuleType) -> None:
    # Ray has usually imported this one already, and it has then chosen the terminal's bar.
    bases = _bar_class(), module.asyncio_tqdm
    vars(module)["tqdm"] = type("tqdm", bases, {"__module__": module.__name__})


class _NullFile(io.TextIOBase):
    encoding = "utf-8"  # so that tqdm draws smooth blocks

    def write(self, text: str) -> int:
        return len(text)


def _show_line(bar: Any, msg: str | None) -> None:
    capture = routing.current_capture()
    if capture is not bar._capture and capture is not None:
        bar._capture, bar._display_id = capture, ""  # a later call of an actor
    # An inner loop's bars take turns in one display, and leave no row each.
    spare = bar._capture.spare_displays
    if not bar._display_id and spare and not bar.leave:
        bar._display_id = spare.pop()
    kind = pb.Output.UPDATE_DISPLAY if bar._display_id else pb.Output.DISPLAY
    bar._display_id = bar._display_id or uuid.uuid4().hex
    content = {
        "data": {"text/plain": str(bar) if msg is None else msg},
        "metadata": {},
        "transient": {"display_id": bar._display_id},
    }
    routing.publish(kind, content)
    if msg == "" and bar.disable:
        spare.append(bar._display_id)


@functools.cache
def _bar_class() -> type:
    from tqdm.std import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        _capture: routing.Capture | None = None

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            if routing.audience().live_widgets and importlib.util.find_spec("ipywidgets"):
                importlib.import_module("tqdm.notebook")
                super().__init__(*args, **kwargs)
                return
            self._display_id = ""
            self._capture = routing.current_capture()
            kwargs.pop("display", None)
            if self._capture is not None and kwargs.get("file") in (None, sys.stdout, sys.stderr):
                kwargs["file"] = _NullFile()
                kwargs["disable"] = bool(kwargs.get("disable"))
                # In a notebook `ncols` is a width in pixels or CSS.
                kwargs.update(ncols=None, dynamic_ncols=False)
            self._as_text().__init__(*args, **kwargs)

        def _as_text(self) -> Any:
            """Its bases, but for the one that draws widgets."""
            return super(Bar if Bar.__base__ is tqdm else Bar.__base__, self)

        def disp(self, *_: Any, **__: Any) -> None:
            """How that base redraws. A bar that has widgets replaces it."""

        def reset(self, total: float | None = None) -> None:
            bases: Any = super() if "container" in vars(self) else self._as_text()
            bases.reset(total)

        def display(self, msg: str | None = None, pos: int | None = None, **more: Any) -> Any:
            if "container" in vars(self):
                return super().display(msg, pos, **more)
            if self._capture is None or not isinstance(self.fp._wrapped, _NullFile):
                return self._as_text().display(msg, pos)
            _show_line(self, msg)
            return True

    # Pickled by this name, the class is the real notebook bar again in the kernel.
    Bar.__module__ = "tqdm.notebook"
    Bar.__name__ = Bar.__qualname__ = "tqdm_notebook"
    return Bar
