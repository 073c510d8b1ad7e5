"""This process's IPython shell, if it has one, without importing IPython."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def running_shell() -> "InteractiveShell | None":
    """As `IPython.get_ipython`, which runs import statements at each of a cell's many calls."""
    kind = getattr(sys.modules.get("IPython.core.interactiveshell"), "InteractiveShell", None)
    return kind.instance() if kind and kind.initialized() else None
