"""The kinds of value that several flags take."""

import json
import keyword
import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path, PurePath

from ipyray.flags import ValueType
from ipyray.text import quantities


def nearest(word: str, options: Iterable[str]) -> str:
    near = get_close_matches(word, list(options), n=1)
    return f"; did you mean `{near[0]}`?" if near else ""


def one_of(value: object, *names: str, otherwise: str = "") -> str:
    if (word := str(value).strip().lower()) in names:
        return word
    known = ", ".join(names) + (f", or {otherwise}" if otherwise else "")
    raise ValueError(f"`{value}` is none of {known}{nearest(word, names)}")


def identifier(value: object) -> str:
    if not str(value).isidentifier() or keyword.iskeyword(str(value)):
        raise ValueError(f"`{value}` cannot name a variable")
    return str(value)


def _resources(value: object) -> dict[str, float]:
    is_json = isinstance(value, str) and value.startswith("{")
    return quantities.resources(json.loads(str(value)) if is_json else value)


def one_line(value: object) -> str:
    text = str(value).strip()
    if not (isinstance(value, str | PurePath) and text and text.isprintable()):
        raise ValueError(f"{value!r} is not one line of text")
    return text


def _file(value: object) -> Path:
    if not isinstance(value, str | os.PathLike) or not str(value):
        raise ValueError(f"`{value}` cannot name a file")
    return Path(value)


COUNT = ValueType(quantities.count, "N")
POSITIVE = ValueType(quantities.positive_count, "N")
SIZE = ValueType(quantities.size, "SIZE", "unit")
DURATION = ValueType(quantities.duration, "T", "unit")
RESOURCES = ValueType(_resources, "name=1", "list")
FILE = ValueType(_file, "FILE")
VARIABLES = ValueType(
    lambda it: [*map(identifier, quantities.words(it))], "a,b", "list", "variables"
)
