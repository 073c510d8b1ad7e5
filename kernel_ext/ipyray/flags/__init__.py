"""Declaring a flag. Magics, help, completion, the command and the Python API all read these."""

import dataclasses
import functools
import keyword
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self


@dataclass(frozen=True)
class ValueType:
    """A kind of value. `check` converts one, or raises ValueError.

    A "unit" may be followed by a word such as `gb`; a "list" may have spaces around its commas,
    and may be given twice; an "expression" is Python, and reaches `check` as its text; a
    "variable" may be named without a `$`.
    """

    check: Callable[[Any], Any]
    metavar: str
    shape: Literal["word", "unit", "list", "expression", "variable"] = "word"
    completes: Literal["", "variables", "actors"] = ""
    check_keyword: Callable[[Any], Any] | None = None  # where the Python API takes other values


@dataclass(frozen=True)
class Flag:
    """Without `read`, it is a switch."""

    names: str  # the first is the one shown, such as "--cpus --num-cpus"
    help: str
    read: ValueType | None = None
    trial_help: str = ""  # where `%%tune` says it otherwise

    @property
    def name(self) -> str:
        return self.names.split()[0]

    @functools.cached_property
    def key(self) -> str:
        """Its name as a Python keyword."""
        first_long = next(name for name in self.names.split() if name.startswith("--"))
        key = first_long.lstrip("-").replace("-", "_")
        return f"{key}_" if keyword.iskeyword(key) else key


def declare(default: Any, *flag: Any, only: str = "", **more: Any) -> Any:
    """A field that `Flag(*flag, **more)` sets, in each magic of its class or `only` in those."""
    metadata = {"flag": Flag(*flag, **more), "only": only.split()}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class FlagOptions:
    """Options whose fields are declared with their flags, and named by those flags' keys."""

    @classmethod
    def flags(cls, magic: str) -> list[Flag]:
        declared = [field.metadata for field in dataclasses.fields(cls) if field.metadata]
        return [it["flag"] for it in declared if not it["only"] or magic in it["only"]]

    @classmethod
    def from_flags(cls, magic: str, given: Mapping[str, Any], **more: Any) -> Self:
        flags = cls.flags(magic) if given else ()
        return cls(**{it.key: given[it.key] for it in flags if it.key in given} | more)

    @classmethod
    def from_keywords(
        cls, magic: str, function: Callable[..., Any], arguments: Mapping[str, Any], **more: Any
    ) -> Self:
        """From the `locals()` of the function that is the counterpart of `magic`."""
        return cls(**check_keywords(cls.flags(magic), function, arguments) | more)


def check_keywords(
    flags: Iterable[Flag], function: Callable[..., Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """The function's arguments that are flags. Where a default is empty, None means not given."""
    defaults, given = function.__kwdefaults__ or {}, {}
    for flag in (flag for flag in flags if flag.key in arguments):
        value, read = arguments[flag.key], flag.read
        if value is not None or defaults.get(flag.key, True):
            try:
                given[flag.key] = (read.check_keyword or read.check)(value) if read else value
            except ValueError as error:
                raise ValueError(f"{flag.key}: {error}") from None
    return given
