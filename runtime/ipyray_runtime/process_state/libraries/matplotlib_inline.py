"""How figures are shown inline."""

from typing import Any

import matplotlib
from matplotlib_inline.config import InlineBackend

from ipyray_runtime.process_state.library import Library, LibrarySetting


def _read() -> dict[str, Any]:
    config = InlineBackend.instance()
    return {
        "figure_formats": set(config.figure_formats),
        "print_figure_kwargs": dict(config.print_figure_kwargs),
        "interactive": matplotlib.is_interactive(),
    }


def _write(key: str, value: Any) -> None:
    if key == "interactive":
        matplotlib.interactive(value)
    else:
        setattr(InlineBackend.instance(), key, value)


LIBRARY = Library([LibrarySetting("matplotlib.inline", _read, _write)])
