"""Views of clusters and sweeps: live in a notebook, static in a saved one, text in a terminal."""

from ipyray.widgets.sources import LiveSweep, SavedSweep
from ipyray.widgets.view import View, cluster_view, comparison_view, sweep_view

__all__ = ["LiveSweep", "SavedSweep", "View", "cluster_view", "comparison_view", "sweep_view"]
