"""Gets between Ray and the bytes of the remote functions and actor classes that it exports."""

import sys
from collections.abc import Callable
from typing import Any

# Each has imported `pickle_dumps` by name.
MODULES = ("ray.remote_function", "ray._private.function_manager")


def wrap_exports(wrap: Callable[[bytes], bytes]) -> None:
    """From now on export `wrap(pickled)`, which must unpickle to the same function or class."""
    for name in MODULES:
        module: Any = sys.modules[name]

        def pickle_dumps(value: object, message: str, original: Any = module.pickle_dumps) -> bytes:
            return wrap(original(value, message))

        module.pickle_dumps = pickle_dumps
