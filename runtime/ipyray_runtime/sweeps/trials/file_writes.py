"""Which files a trial's code replaces, as Python's audit events tell it."""

import functools
import operator
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ipyray_runtime.import_hooks import when_imported
from ipyray_runtime.log import suppress

_NATIVE_WRITE = "ipyray.write"
EVENTS = frozenset({"open", "os.rename", _NATIVE_WRITE})
# These write from compiled code, which raises no event. Their first path is the file.
_NATIVE_WRITERS = {
    "torch.serialization": "_open_zipfile_writer",
    "lightgbm.basic": "Booster.save_model",
    "xgboost.core": "Booster.save_model",
}


def audit_native_writers() -> None:
    """Call it once in a process."""
    for module, name in _NATIVE_WRITERS.items():
        when_imported(module, functools.partial(_wrap, name))


def replaced(event: str, arguments: tuple[Any, ...], directory: str) -> str | None:
    """The file that an event replaces, relative to the trials' shared `directory`."""
    if event == "open" and not arguments[2] & os.O_TRUNC:
        return None
    given = arguments[1 if event == "os.rename" else 0]
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    path = Path(os.fsdecode(given))
    relative = os.path.relpath(path, directory)
    # A library's cache can lie under the directory too, as when that is the user's home.
    elsewhere = any(part.startswith((".", "__pycache__")) for part in Path(relative).parts)
    return None if (path.is_absolute() and elsewhere) or path.suffix == ".lock" else relative


def _wrap(name: str, module: ModuleType) -> None:
    owner, _, attribute = name.rpartition(".")
    with suppress(AttributeError):  # another release of the library
        write: Callable[..., Any] = operator.attrgetter(name)(module)

        @functools.wraps(write)
        def audited(*args: Any, **kwargs: Any) -> Any:
            paths = (it for it in (*args, *kwargs.values()) if isinstance(it, str | os.PathLike))
            sys.audit(_NATIVE_WRITE, next(paths, None))
            return write(*args, **kwargs)

        setattr(getattr(module, owner) if owner else module, attribute, audited)
