"""Reading numbers, sizes and durations as people type them. A bad one raises ValueError."""

import datetime
import math
import re
from collections.abc import Callable, Iterable, Mapping

import humanfriendly

Size = int | float | str
Duration = int | float | str | datetime.timedelta

_SMALLEST_STORE = 75 * 1024 * 1024
_RESERVED = {"cpu": "--cpus", "gpu": "--gpus", "memory": "--memory"}


def number(value: object) -> float:
    """Finite, and not negative."""
    try:
        if isinstance(value, bool):
            raise TypeError
        amount = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        comma = isinstance(value, str) and re.fullmatch(r"\d+,\d+", value)
        hint = " (write 0.5 or 1000, with no comma)" if comma else ""
        raise ValueError(f"{value!r} is not a number{hint}") from None
    if not math.isfinite(amount) or amount < 0:
        raise ValueError(f"{value!r} is not a finite number of 0 or more")
    return amount


def count(value: object) -> int:
    amount = number(value)
    if not amount.is_integer() or amount >= 2**31:
        raise ValueError(f"{value!r} is not a whole number below 2**31")
    return int(amount)


def positive_count(value: object) -> int:
    if (amount := count(value)) == 0:
        raise ValueError("it must be 1 or more")
    return amount


def at_most(most: int, problem: str = "") -> Callable[[object], int]:
    """Reads a count from 1 to `most`."""

    def read(value: object) -> int:
        if (amount := positive_count(value)) > most:
            raise ValueError(problem or f"it can be {most:,} at most")
        return amount

    return read


def share(value: object) -> float:
    """An amount of a resource. Ray counts in ten-thousandths."""
    if 0 < (amount := number(value)) < 1e-4:
        raise ValueError(f"{value!r} is below 0.0001, the smallest share of a resource")
    return amount


def gpus(value: object) -> float:
    if (amount := share(value)) > 1 and not amount.is_integer():
        raise ValueError(f"{value!r} is neither a fraction of one GPU nor a whole number")
    return amount


def size(value: object) -> int:
    """In bytes. 2GB is 2 * 1000**3, and 2GiB is 2 * 1024**3."""
    amount, unit = _split(value)
    # Kubernetes writes 2Gi.
    unit = unit + "b" if re.fullmatch(r"[kmgtp]i", unit) else unit
    if not re.fullmatch(r"|b|bytes?|[kmgtp](i?b)?|(kilo|mega|giga|tera|[kmgt][ie]bi)bytes?", unit):
        raise ValueError(f"{value!r} is not a size such as 512MiB or 2GB")
    total = int(amount * humanfriendly.parse_size(f"1 {unit}"))
    if total >= 2**63:
        raise ValueError(f"{value!r} is too large")
    return total


def store_size(value: object) -> int:
    if (amount := size(value)) < _SMALLEST_STORE:
        raise ValueError(f"{value!r} is below 75MiB, the smallest object store that Ray allows")
    return amount


def duration(value: object) -> float:
    """In seconds, and more than none."""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    terms = (
        re.split(r"(?<=[a-df-z])\s*(?=[\d.])", value.lower()) if isinstance(value, str) else [value]
    )
    seconds = 0.0
    for term in terms:
        amount, unit = _split(term)
        try:
            unit = {"hr": "h", "hrs": "h"}.get(unit, unit)
            if not unit and len(terms) > 1:
                raise humanfriendly.InvalidTimespan
            seconds += amount * humanfriendly.parse_timespan(f"1 {unit}")
        except humanfriendly.InvalidTimespan:
            raise ValueError(f"{value!r} is not a duration such as 90, 5m or 1.5h") from None
    if seconds <= 0:
        raise ValueError("it must be longer than 0")
    return seconds


def words(value: object) -> list[str]:
    """A list, or text with commas."""
    parts = value.split(",") if isinstance(value, str) else value
    if not isinstance(parts, Iterable):
        parts = [parts]
    found = [word for part in parts if (word := str(part).strip())]
    if not found:
        raise ValueError("it is empty")
    return found


def resources(value: object) -> dict[str, float]:
    """A mapping, or `name=1,other=2`."""
    if isinstance(value, Mapping):
        pairs = [(str(name), amount) for name, amount in value.items()]
    else:
        split = [word.partition("=") for word in words(value)]
        if not all(name and equals for name, equals, _ in split):
            raise ValueError(f"{value!r} is not of the form name=1")
        pairs = [(name.strip(), amount) for name, _, amount in split]
    for name, _ in pairs:
        if flag := _RESERVED.get(name.lower()):
            raise ValueError(f"`{name}` has a flag of its own, {flag}")
    return {name: share(amount) for name, amount in pairs}


def _split(value: object) -> tuple[float, str]:
    if not isinstance(value, str):
        return number(value), ""
    digits, unit = re.fullmatch(r"(.*?)\s*([A-Za-z]*)\s*", value, re.DOTALL).groups()  # type: ignore[union-attr]
    return number(digits or value), unit.lower()
