"""Takes an exception apart, and packs the variables of its frames for `%debug`."""

import builtins
import copy
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ipyray_runtime import shipping
from ipyray_runtime.log import ignored, suppress
from ipyray_runtime.process_state.pieces import flatten, restore
from ipyray_runtime.tracebacks.frames import Local, Unsent

VALUE_BYTES = 1 << 20
TOTAL_BYTES = 4 << 20
_ATTRIBUTE_BYTES = 16 << 20
_TOTAL_SECONDS = 0.5


class ExceptionParts(NamedTuple):
    """An exception without its `__init__`, whose parameters need not match its `args`."""

    cls: type[BaseException]
    arguments: tuple[Any, ...]  # for the nearest built-in class
    attributes: dict[str, Any]

    def assemble(self) -> BaseException:
        base = builtin_base(self.cls)
        error = base.__new__(self.cls, *self.arguments)
        base.__init__(error, *self.arguments)
        for name, value in self.attributes.items():
            object.__setattr__(error, name, value)
        return error


def builtin_base(cls: type[BaseException]) -> type[BaseException]:
    """The built-in class that gives `cls` its C fields, and else the nearest one."""
    bases = [it for it in cls.__mro__ if it.__module__ == "builtins"]
    bases = [it for it in bases if getattr(builtins, it.__name__, None) is it]
    return max(bases, key=lambda base: base.__basicsize__)


class _TooLarge(Exception):
    pass


@dataclass
class _LimitedFile:
    left: int  # bytes

    def write(self, data: Any) -> None:
        self.left -= memoryview(data).nbytes
        if self.left < 0:
            raise _TooLarge


def obstacle(value: object, limit: int) -> str | None:
    """Why a value cannot go back, if so. Finding out costs no more than `limit` bytes would."""
    if type(value) in (int, float, bool, type(None)):
        return None
    import cloudpickle

    class Probe(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            is_code = isinstance(part, type | FunctionType)
            home = (part if is_code else type(part)).__module__
            if str(home).partition(".")[0] == "ray":
                raise TypeError  # loading it would import Ray into the kernel
            # The pickles of these two begin with a whole copy.
            size = getattr(part, "nbytes", 0) if home == "numpy" else 0
            if home == "torch.storage" and not is_code:
                size = getattr(part, "_untyped_storage", part).nbytes()
            if isinstance(size, int) and size > limit:
                raise _TooLarge
            if is_code:
                return str, ()  # shipping has its own way with these
            return super().reducer_override(part)

    try:
        if isinstance(value, str) and len(value) > limit:
            raise _TooLarge
        Probe(_LimitedFile(limit), protocol=5).dump(value)
    except _TooLarge:
        return "too large to bring back"
    except Exception:
        ignored()
        return "it cannot be pickled"
    return None


def safely(show: Callable[[Any], str], value: object) -> str:
    with suppress(Exception):
        return show(value)
    return f"<{type(value).__name__}>"


def take_apart(error: BaseException) -> object:
    """What to ship for an exception: itself if it pickles its own way, else its parts."""
    cls = type(error)
    base = builtin_base(cls)
    if cls.__reduce__ is not base.__reduce__ and obstacle(error, _ATTRIBUTE_BYTES) is None:
        with suppress(Exception):
            if type(copy.copy(error)) is cls:
                return error

    def sendable(value: object) -> object:
        if obstacle(value, _ATTRIBUTE_BYTES) is None:
            return value
        return Unsent(safely(str, value)[:10_000], safely(repr, value)[:10_000])

    reduced: Any = base.__reduce__(error)
    attributes = dict(reduced[2] or {}) if len(reduced) > 2 else {}
    attributes.pop("args", None)
    for holder in cls.__mro__:
        slots = vars(holder).get("__slots__", ())
        names = [slots] if isinstance(slots, str) else slots
        attributes |= {
            it: getattr(error, it) for it in names if it[:2] != "__" and hasattr(error, it)
        }
    for name in _FIELDS.get(base, ()):
        attributes[name] = getattr(error, name)
    arguments = () if isinstance(error, BaseExceptionGroup) else reduced[1]
    return ExceptionParts(
        cls,
        tuple(map(sendable, arguments)),
        {name: sendable(value) for name, value in attributes.items()},
    )


# C fields that pickle leaves out.
_FIELDS: dict[type, tuple[str, ...]] = {
    AttributeError: ("name",),
    NameError: ("name",),
    SyntaxError: ("msg", "filename", "lineno", "offset", "text", "end_lineno", "end_offset"),
}


class Packer:
    """Gathers the pieces of values that can each be loaded, or fail to load, alone."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.pieces: shipping.Payload = []
        self._namespace = namespace
        self._room = TOTAL_BYTES
        self._deadline: float | None = None
        self._packed: dict[int, tuple[object, Local]] = {}

    def add(self, value: object, label: str) -> tuple[int, int] | None:
        try:
            payload = shipping.dumps(value, self._namespace, label=label, with_globals=False)
        except Exception:
            ignored()
            return None
        # Copied, because the frame's arrays may be changed before the payload has left.
        self.pieces += restore(flatten(payload))
        return len(self.pieces) - len(payload) + 1, len(self.pieces) + 1  # after the header

    def variables(self, frame: FrameType) -> dict[str, Local]:
        """A frame's locals, and the notebook globals that its code names."""
        self._deadline = self._deadline or time.monotonic() + _TOTAL_SECONDS
        found = {}
        if frame.f_locals is not frame.f_globals:
            for name, value in list(frame.f_locals.items()):
                found[name] = self._variable(name, value)
        if frame.f_globals is self._namespace:
            for name in frame.f_code.co_names:
                value = frame.f_globals.get(name, sys)
                if name not in found and not isinstance(value, ModuleType | FunctionType | type):
                    found[name] = self._variable(name, value)._replace(is_global=True)
        return found

    def _variable(self, name: str, value: object) -> Local:
        if id(value) not in self._packed:
            spent = self._room <= 0 or time.monotonic() > (self._deadline or 0)
            reason = "too much to bring back" if spent else obstacle(value, VALUE_BYTES)
            first = len(self.pieces)
            span = None if reason else self.add(value, name)
            self._room -= sum(piece.data.nbytes for piece in self.pieces[first:])
            summary = f"<{_outline(value)}, left on the worker: {reason or 'it cannot be pickled'}>"
            self._packed[id(value)] = value, Local(summary, span, is_global=False)
        return self._packed[id(value)][1]


def _outline(value: Any) -> str:
    cls = type(value)
    with suppress(Exception):
        if hasattr(cls, "shape"):
            return f"{cls.__name__} of shape {tuple(value.shape)}"
        if cls in (str, bytes, list, tuple, dict, set):
            return f"{cls.__name__} of length {len(value):,}"
    return cls.__name__
