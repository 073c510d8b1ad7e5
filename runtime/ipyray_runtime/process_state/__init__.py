"""The state of the notebook's process: all that a cell depends on besides its variables.

The kernel captures it, a worker enters it, and what the cell changed goes back.
"""

from ipyray_runtime.process_state.applied import (
    AppliedState,
    in_lasting_directory,
    sees_notebook_disk,
)
from ipyray_runtime.process_state.notebook import (
    apply_changes,
    apply_edits,
    capture,
    credentials,
    deliberate_edits,
    edits_for,
    local_sources,
    remember_start,
)

enter = AppliedState

__all__ = [
    "AppliedState",
    "apply_changes",
    "apply_edits",
    "capture",
    "credentials",
    "deliberate_edits",
    "edits_for",
    "enter",
    "in_lasting_directory",
    "local_sources",
    "remember_start",
    "sees_notebook_disk",
]
