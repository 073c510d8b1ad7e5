"""The notebook's world: all that a cell depends on besides its variables.

The kernel captures it, a worker enters it, and what the cell changed goes back.
"""

from ipyray_runtime.world.notebook import apply_changes, capture, local_sources, remember_start
from ipyray_runtime.world.visit import Visit, enter, sees_notebook_disk

__all__ = [
    "Visit",
    "apply_changes",
    "capture",
    "enter",
    "local_sources",
    "remember_start",
    "sees_notebook_disk",
]
