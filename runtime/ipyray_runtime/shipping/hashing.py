"""Digests of values that depend on what they hold, and not on addresses or set order."""

import pickle
import types
from collections.abc import Mapping
from typing import Any

import xxhash

from ipyray_runtime.shipping import held, reducing, setup_values
from ipyray_runtime.shipping.context import Call, KeptHandle, Marker, Sender
from ipyray_runtime.shipping.lookup import travels_by_value
from ipyray_runtime.shipping.memory import Digests, Span, gather, raw
from ipyray_runtime.shipping.payload import digest_of
from ipyray_runtime.shipping.reducing import ATOMS
from ipyray_runtime.shipping.types import classes, functions
from ipyray_runtime.shipping.writer import is_flat

# Class attributes that depend on where or how often the class was used.
_INCIDENTAL = ("__firstlineno__", "_value2member_map_")


def _hashing_file(state: xxhash.xxh3_128) -> Any:
    return types.SimpleNamespace(write=state.update)


class Hasher(reducing.ValuePickler):
    """Hashes pickles that are never loaded. Objects in `numbers` count by number alone."""

    def __init__(
        self, sender: Sender, digests: Digests, numbers: Mapping[int, int], *, ranking: bool = False
    ) -> None:
        self._state = xxhash.xxh3_128()
        super().__init__(_hashing_file(self._state), sender)
        # With a memo, equal strings would hash by whether they are the same object.
        self.fast = True
        self._digests = digests
        self._numbers = numbers
        self._ranking = ranking
        self._seen: dict[int, tuple[int, Any]] = {}
        # The numbered objects that were met.
        self.met: list[Any] = []

    def digest(self, value: Any) -> bytes:
        self._state.reset()
        try:
            self.dump(value)
        finally:
            self._seen = {}
        return self._state.digest()

    def persistent_id(self, obj: Any) -> Any:
        cls = type(obj)
        if cls in ATOMS:
            return None
        key = id(obj)
        if key in self._numbers:
            self.met.append(obj)
            return self._numbers[key]
        if key in self.sender.left:
            return "left"
        if key in setup_values.names:
            return f"made by a setup: {setup_values.names[key]}"
        is_held = key in held.holdings and not self.sender.as_released
        if is_held and (place := held.place_of(obj, with_edits=False)):
            return repr(place)
        if cls is not frozenset and (cls is tuple or reducing.is_immutable(cls)):
            return repr(functions.code_signature(obj)) if cls is types.CodeType else None
        if key in self._seen:
            return f"again {self._seen[key][0]}"
        self._seen[key] = (len(self._seen), obj)
        return self._summary(obj, cls)

    def _summary(self, obj: Any, cls: type) -> Any:
        if cls is set or cls is frozenset:
            return cls.__name__, self._in_order(obj)
        if cls is Span:
            return self.span_digest(obj)
        if cls is pickle.PickleBuffer:
            return self._digests.of(obj.raw())
        if (cls is list or cls is dict) and is_flat(obj):
            pickler = pickle.Pickler(_hashing_file(state := xxhash.xxh3_128()), 5)
            pickler.fast = True
            pickler.dump(obj)
            return state.digest()
        if cls is Marker:
            return obj.name
        if obj is self.sender.namespace:
            return "namespace"
        return f"kept {obj._key}" if issubclass(cls, KeptHandle) else None

    def _in_order(self, items: Any) -> Any:
        if ATOMS.issuperset(map(type, items)):
            return digest_of("\0".join(sorted(map(repr, items))).encode("utf-8", "surrogatepass"))
        if self._ranking:  # only ranking the items of an outer set, which may be in this one
            return len(items)
        ranker = type(self)(self.sender, self._digests, self._numbers, ranking=True)
        return sorted(items, key=ranker.digest)

    def span_digest(self, span: Span) -> bytes:
        window = span.window
        memory = raw(span.low, span.high - span.low, span.owner)
        if span.dense:
            steps = [step for n, step in zip(window.shape, window.strides, strict=True) if n > 1]
            return repr(steps).encode() + self._digests.of(memory)
        return digest_of(gather(memory, window._replace(offset=window.offset - span.low)))

    def reducer_override(self, obj: Any) -> Any:
        if issubclass(type(obj), type) and travels_by_value(obj):
            body = {k: v for k, v in classes.body_of(obj).items() if k not in _INCIDENTAL}
            body = {k: v for k, v in body.items() if k != "__annotations__" or v}
            return Call, (obj.__qualname__, type(obj), obj.__bases__, sorted(body.items()))
        reduction = reducing.reduce(obj, self.sender)
        if reduction is None:
            return NotImplemented
        if len(reduction) == 6:  # a state setter's pickle names its object a second time
            return (*reduction[:2], (reduction[2],), *reduction[3:5])
        return reduction
