"""A view's place under its cell: the live widget, then the static view that it covers."""

import contextvars
import os
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ipyray.widgets import wire
from ipyray.widgets.bundles import Bundle
from ipyray.widgets.sources import TableSource
from ipyray_runtime.ipython import running_shell

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipyray.widgets.row_sender import RowSender

# A kernel cannot tell that an output was cleared. Older widgets close, and their static views show.
LIVE_WIDGETS = 50
_senders: "deque[RowSender]" = deque()
# Hides a widget that has no kernel to draw from, as the JupyterLab extension's style sheet does.
# A script adds the rule, since a sanitized export would show a <style> element as raw text.
_STYLE = {
    "application/javascript": "element.innerHTML = '<style class=ipyray-style>"
    ".jp-OutputArea-child:has(.ipyray-style),"
    ".jp-OutputArea-child:has(+.jp-OutputArea-child .ipyray-saved):not(:has(.ipyray))"
    "{display:none}</style>'",
    "text/plain": "",
}


def notebook_shell() -> "InteractiveShell | None":
    """The shell, if it is a kernel's and so may have a front end."""
    shell = running_shell()
    return shell if getattr(shell, "kernel", None) else None


class Outputs:
    """Two outputs, because JupyterLab shows an error for a widget whose kernel has gone, and
    never falls back to another form of the same output. `static` is given the view's name."""

    def __init__(
        self,
        shell: "InteractiveShell",
        static: Callable[[str], Bundle],
        source: TableSource,
        tables: Sequence[str],
        subject: dict[str, Any],
    ) -> None:
        from IPython.display import display

        from ipyray.widgets.row_sender import RowSender

        self._name = f"ipyray-saved-{uuid.uuid4().hex[:12]}"
        self._context = contextvars.copy_context()
        sender = RowSender(shell, source, tables, {**subject, "saved": self._name})
        display(sender.mimebundle, raw=True)
        self._publish(static, update=False)
        if not os.environ.get(wire.SERVED_HOME):
            display(_STYLE, raw=True)
        sender.begin()
        _senders.append(sender)
        if len(_senders) > LIVE_WIDGETS:
            _senders.popleft().close()

    def rewrite(self, static: Callable[[str], Bundle]) -> None:
        """Replace the static view; any thread may call this."""
        self._context.copy().run(self._publish, static, update=True)

    def _publish(self, static: Callable[[str], Bundle], update: bool) -> None:
        from IPython.display import display

        display(
            static(self._name),
            raw=True,
            metadata={"ipyray_view": self._name},
            display_id=self._name,
            update=update,
        )
