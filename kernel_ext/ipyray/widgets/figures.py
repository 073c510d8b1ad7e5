"""Numbers for people. labextension/src/ui/format.ts rounds the live views in the same way."""

import re
import time
from decimal import ROUND_HALF_UP, Context, Decimal

from ipyray_runtime.protocol.rows import Plain

NONE = "-"
_NOT_FINITE = {"nan": "NaN", "inf": "inf", "-inf": "-inf"}


def _rounded(value: float, places: int = 0) -> float:
    """A tie goes away from zero, as in a browser. Python's own rounding takes the even side."""
    return float(Decimal(value).quantize(Decimal(10) ** -places, ROUND_HALF_UP))


def number(value: float, digits: int = 4) -> str:
    size = abs(value)
    if size < 1e9 and (value == int(value) or size >= 10 ** (digits - 1)):
        return f"{_rounded(value):,.0f}"
    plain = 1e-3 <= size < 1e9
    kept = Context(digits if plain else digits - 1, ROUND_HALF_UP).create_decimal_from_float(value)
    form = f".{digits - 1 - kept.adjusted()}f" if plain else f".{digits - 2}e"
    return format(kept, form).replace("e+", "e")


def short(value: float) -> str:
    return re.sub(r"\.0+(?=e|$)|(\.\d*[1-9])0+(?=e|$)", r"\1", number(value, 3))


def roughly(value: float) -> str:
    return short(float(f"{value:.2g}"))


def metric(value: Plain) -> str:
    if value is None or isinstance(value, bool):
        return NONE if value is None else str(value)
    return _NOT_FINITE.get(value, value) if isinstance(value, str) else number(value)


def setting(value: object) -> str:
    return short(value) if type(value) is int or type(value) is float else str(value)


def size(count: float | None) -> str:
    if count is None:
        return NONE
    units = ["B", "KB", "MB", "GB", "TB", "PB"]
    while count >= 999.5 and len(units) > 1:
        count /= 1000
        units.pop(0)
    return f"{_rounded(count, 1 if count < 99.95 else 0):g} {units[0]}"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{_rounded(max(seconds, 0), 1):g} s"
    if seconds < 89.5:
        return f"{_rounded(seconds):.0f} s"
    if seconds < 89.5 * 60:
        return f"{_rounded(seconds / 60):.0f} min"
    hours = seconds / 3600
    return f"{_rounded(hours, 1):g} h" if hours < 48 else f"{_rounded(hours / 24):.0f} days"


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when))


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
