"""The context of `decimal`."""

import decimal
from typing import Any

from ipyray_runtime.process_state.library import Library, LibrarySetting

_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def _read() -> dict[str, Any]:
    context = decimal.getcontext()
    values = {field: getattr(context, field) for field in _FIELDS}
    for field in ("traps", "flags"):
        signals = getattr(context, field).copy()
        values[field] = [signal.__name__ for signal in signals if signals[signal]]
    return values


def _write(key: str, value: Any) -> None:
    context = decimal.getcontext()
    if key in _FIELDS:
        setattr(context, key, value)
    else:
        signals = getattr(context, key)
        for signal in list(signals):
            signals[signal] = signal.__name__ in value


LIBRARY = Library([LibrarySetting("decimal", _read, _write)])
