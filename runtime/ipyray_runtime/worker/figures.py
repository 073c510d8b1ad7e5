"""The figures that are open when a cell ends. A notebook draws them after the cell's value."""

import sys
from typing import Any

from ipyray_runtime.protocol import AFTER_VALUE
from ipyray_runtime.worker import shell


class LastFigures:
    """Drawing moves a figure's artists, so it waits until the value has been pickled."""

    def __init__(self) -> None:
        self.taken: list[tuple[object, dict[str, Any]]] = []

    def take(self) -> None:
        """Lets the backend choose and close them, so that they do not travel as open figures."""
        backend: Any = sys.modules.get("matplotlib_inline.backend_inline")
        if backend is None:
            return
        display, backend.display = backend.display, self._note
        try:
            shell.flush_figures()
        finally:
            backend.display = display

    def draw(self) -> None:
        while self.taken:
            from IPython.display import display

            figure, metadata = self.taken.pop(0)
            display(figure, metadata=metadata | {AFTER_VALUE: True})

    def _note(self, figure: object, metadata: dict[str, Any] | None = None) -> None:
        self.taken.append((figure, metadata or {}))
