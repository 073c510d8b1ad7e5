"""A static view as a notebook's output, made alike by a kernel and by the Jupyter server."""

from collections.abc import Sequence
from typing import Any, TypedDict

from ipyray.widgets.sources import SavedSweep
from ipyray.widgets.static_sweep import sweep_static_view
from ipyray.widgets.static_view import StaticView, as_html, as_text
from ipyray_runtime.protocol.rows import TrialState

# With it, the JupyterLab extension draws the sweep and keeps the output current, with no kernel.
SWEEP_LINK = "application/vnd.ipyray.sweep+json"

Bundle = dict[str, Any]


class SweepLink(TypedDict):
    """Which sweep an output shows, and how far that had got. `view` names the output."""

    cluster: str
    sweep: str
    view: str
    state: str
    counts: dict[TrialState, int]


def bundle(static_views: Sequence[StaticView], view: str) -> Bundle:
    return {"text/html": as_html(static_views, view), "text/plain": as_text(static_views)}


def sweep_bundle(cluster: str, sweep: str, saved: SavedSweep | None, view: str) -> Bundle:
    link: SweepLink = {"cluster": cluster, "sweep": sweep, "view": view, "state": "", "counts": {}}
    if saved:
        link["state"], link["counts"] = saved.sweep["state"], saved.sweep["counts"]
    return {**bundle([sweep_static_view(saved)], view), SWEEP_LINK: link}
