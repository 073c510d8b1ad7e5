"""NumPy's print options and handling of floating-point errors."""

import sys
from typing import Any

from ipyray_runtime.process_state.library import Library, LibrarySetting

_numpy: Any = sys.modules["numpy"]


def _write_print_option(key: str, value: Any) -> None:
    # Each call resets these two unless it is given them.
    options = _numpy.get_printoptions()
    sticky = {name: options[name] for name in ("formatter", "override_repr") if name in options}
    _numpy.set_printoptions(**{**sticky, key: value})


LIBRARY = Library(
    [
        LibrarySetting("numpy.print", _numpy.get_printoptions, _write_print_option),
        LibrarySetting("numpy.errors", _numpy.geterr, lambda key, it: _numpy.seterr(**{key: it})),
    ]
)
