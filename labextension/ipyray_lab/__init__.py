"""The Jupyter Server extension through which the panel and the widgets reach clusters."""

from typing import Any


def _jupyter_labextension_paths() -> list[dict[str, str]]:
    return [{"src": "prebuilt", "dest": "ipyray"}]


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from ipyray_lab.extension import Extension

    return [{"module": __name__, "app": Extension}]
