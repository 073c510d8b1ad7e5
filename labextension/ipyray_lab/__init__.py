"""The Jupyter Server extension through which the panel and the widgets reach clusters."""

from typing import Any


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from ipyray_lab.extension import Extension

    return [{"module": __name__, "app": Extension}]
