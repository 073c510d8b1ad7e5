"""Digests of inputs that are the same in every process, however the values lie in memory."""

import contextlib
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from ipyray_runtime import stored_names
from ipyray_runtime.log import suppress
from ipyray_runtime.shipping.analysis import inputs
from ipyray_runtime.shipping.context import Call, Namespace, Reducers, Sender
from ipyray_runtime.shipping.hashing import Hasher
from ipyray_runtime.shipping.lookup import loaded_type
from ipyray_runtime.shipping.memory import Digests, Span, gather, raw
from ipyray_runtime.shipping.parts import pickle_without_parts
from ipyray_runtime.shipping.paths import Untransportable
from ipyray_runtime.shipping.payload import digest_of
from ipyray_runtime.shipping.recursion import deeply
from ipyray_runtime.shipping.types import arrays
from ipyray_runtime.shipping.values import NOTHING
from ipyray_runtime.shipping.writer import Writer


class _ValueHasher(Hasher):
    """Stored sweeps are found by these digests, so nothing that goes into one may change."""

    def digest(self, value: Any) -> bytes:
        with contextlib.ExitStack() as self._renamed:
            return super().digest(value)

    def span_digest(self, span: Span) -> bytes:
        memory = raw(span.low, span.high - span.low, span.owner)
        window = span.window._replace(offset=span.window.offset - span.low)
        step, in_order = window.itemsize, True
        for length, stride in zip(window.shape[::-1], window.strides[::-1], strict=True):
            in_order &= length == 1 or stride == step
            step *= length
        return digest_of(memory if in_order else gather(memory, window))

    def reducer_override(self, obj: Any) -> Any:
        cls = type(obj)
        if issubclass(cls, (type, FunctionType)) and stored_names.has_moved(obj):
            self._renamed.enter_context(stored_names.as_stored(obj))
            return NotImplemented
        if issubclass(cls, loaded_type("numpy", "ndarray")):
            data = arrays.plain(obj)
            attributes = (
                {} if issubclass(cls, loaded_type("numpy", "memmap")) else arrays.attributes(obj)
            )
            return Call, (cls, data.dtype, data.shape, _items(data), attributes)
        if cls is loaded_type("pandas", "DataFrame"):  # whose blocks depend on its history
            columns = [column.array for _, column in obj.items()]
            return Call, (obj.index, obj.columns, columns, obj.attrs)
        return super().reducer_override(obj)


def _items(data: Any) -> Any:
    if data.dtype.names:  # the padding between fields holds anything
        return [data[name] for name in data.dtype.names]
    if data.dtype.hasobject:
        return arrays.items_of(data)
    return arrays.span_of(data) if data.nbytes else None


def stable_digests(
    names: Iterable[str], namespace: Namespace, *, reducers: Reducers = NOTHING
) -> dict[str, str]:
    """A digest of each input that `pack` would send."""
    found: dict[str, str] = {}

    def digest(name: str, value: Any, sender: Sender) -> Iterable[str]:
        found[name] = deeply(lambda: _ValueHasher(sender, Digests(), {}).digest(value)).hex()
        return sender.globals

    def visit(name: str, value: Any) -> Iterable[str]:
        with suppress(Exception):
            return digest(name, value, Sender(namespace, reducers, as_released=True))
        # If it cannot travel this raises, with the path to the fault.
        left = pickle_without_parts(Writer(namespace, reducers), name, value, as_input=True).left
        try:
            return digest(name, value, Sender(namespace, reducers, left=left))
        except Exception as error:
            raise Untransportable(value, value, error) from None

    inputs.visit_inputs(inputs.named_values(names, namespace), namespace, visit, lambda name: False)
    return found
