"""What a Ref can say of its value with no call, and the calls that it has a worker make."""

import inspect
import json
import reprlib
from typing import Any, NamedTuple

from ipyray_runtime.log import suppress

_PREVIEW_LINES, _PREVIEW_COLUMNS = 14, 100
# pandas' attributes that are of use only when indexed.
_INDEXERS = ("loc", "iloc", "at", "iat")


class Outline(NamedTuple):
    shape: str = ""
    preview: str = ""
    # Apart by spaces: the attributes that are used on the cluster, where others are fetched.
    members: str = ""

    @classmethod
    def decoded(cls, text: str) -> "Outline":
        return cls(*json.loads(text or "[]"))


class _Brief(reprlib.Repr):
    def repr_instance(self, x: object, level: int) -> str:
        # A library shortens the text of its own large objects, and the cut comes later.
        return repr(x) if level == self.maxlevel else super().repr_instance(x, level)

    def repr_bytes(self, x: bytes, level: int) -> str:
        return repr(x[: self.maxstring]) + "..." * (len(x) > self.maxstring)

    repr_bytearray = repr_bytes


def outline_of(value: Any) -> str:
    """As JSON. Whatever the value's own code fails to give is left out."""
    shape = preview = members = ""
    with suppress(Exception):
        if isinstance(dimensions := getattr(value, "shape", None), tuple):
            shape = f"shape {tuple(dimensions)}"
        elif hasattr(type(value), "__len__"):
            shape = f"length {len(value):,}"
    with suppress(Exception):
        brief = _Brief()
        brief.maxlevel = 2
        lines = brief.repr(value).splitlines()
        cut = [it[:_PREVIEW_COLUMNS] + "..." * (len(it) > _PREVIEW_COLUMNS) for it in lines]
        preview = "\n".join(cut[:_PREVIEW_LINES] + ["..."] * (len(cut) > _PREVIEW_LINES))
    with suppress(Exception):
        members = " ".join(name for name in dir(type(value)) if _is_member(type(value), name))
    return json.dumps(Outline(shape, preview, members))


def _is_member(cls: type, name: str) -> bool:
    if name.startswith("_"):
        return False
    found = inspect.getattr_static(cls, name, None)
    return name in _INDEXERS or callable(found) or isinstance(found, classmethod)


def call_member(value: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(value, name)(*args, **kwargs)


def index_member(value: Any, name: str, key: Any) -> Any:
    return getattr(value, name)[key]
