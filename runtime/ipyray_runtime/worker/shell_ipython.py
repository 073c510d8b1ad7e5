"""The worker's IPython shell. Importing this is slow, so only a cell that needs it does."""

import sys
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.scratch import scratch_directory
from ipyray_runtime.worker.capture import routing

_WIDGET = "application/vnd.jupyter.widget-view+json"
_LAST_RESULTS = ("_", "__", "___")


class _Publisher(DisplayPublisher):
    def publish(  # type: ignore[override]
        self,
        data: dict[str, Any],
        metadata: dict[str, Any] | None = None,
        *,
        transient: dict[str, Any] | None = None,
        update: bool = False,
        **_: Any,
    ) -> None:
        content = {"data": data, "metadata": metadata or {}, "transient": transient or {}}
        if _WIDGET in data and "ipywidgets" in sys.modules:
            from ipyray_runtime.worker.capture import widgets

            is_live, instead = widgets.prepare_display(data[_WIDGET]["model_id"])
            if not is_live:
                content["data"] = {mime: it for mime, it in data.items() if mime != _WIDGET}
                content |= instead
        routing.publish(pb.Output.UPDATE_DISPLAY if update else pb.Output.DISPLAY, content)

    def clear_output(self, wait: bool = False) -> None:
        routing.publish(pb.Output.CLEAR, {"wait": wait})


class WorkerShell(InteractiveShell):
    """Gives a cell magics and rich display. It does not run the cell."""

    def init_virtualenv(self) -> None:
        """`sys.path` is the notebook's."""

    def init_user_ns(self) -> None:
        """`In`, `Out` and the like would come back as variables of the cell."""

    def enable_gui(self, gui: str | None = None) -> None:
        """`%matplotlib inline` calls this, and a worker has no windows."""

    def ask_exit(self) -> None:
        raise SystemExit


def start() -> InteractiveShell:
    config = Config({"HistoryManager": {"enabled": False}})
    variables = vars(sys.modules["__main__"])
    earlier = {name: variables[name] for name in _LAST_RESULTS if name in variables}
    shell: InteractiveShell = WorkerShell.instance(
        config=config,
        ipython_dir=str(scratch_directory("ipython")),
        user_module=sys.modules["__main__"],
        display_pub_class=_Publisher,
    )
    # Its display hook has emptied them, which would come back as the cell's doing.
    for name in _LAST_RESULTS:
        variables.pop(name, None)
    variables.update(earlier)
    return shell
