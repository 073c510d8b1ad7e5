"""A value that stays on the cluster."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from humanfriendly import format_size

from ipyray import session
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import Transfer
from ipyray.session import kept_values, lifetime
from ipyray_runtime import shipping
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import size_of

Value_co = TypeVar("Value_co", covariant=True)
_WHERE = {
    "kept": "on the cluster; .get() fetches it",
    "released": "released",
    "left": "kept on a cluster that this notebook is not on",
}


class Ref(lifetime.OwningHandle, shipping.KeptHandle, Generic[Value_co]):
    """A value that stays on the cluster. Remote code uses it as the value itself.

    It is freed when the notebook deletes or rebinds its last variable.
    """

    _type_name = ""
    _size = 0

    def __init__(self) -> None:
        raise TypeError("a Ref is made by `%%remote --keep NAME`")

    @property
    def name(self) -> str:
        """The variable by which it was kept."""
        return self._name

    @property
    def nbytes(self) -> int:
        """Its size in the object store."""
        return self._size

    def get(self) -> Value_co:
        """Fetch a copy of the value."""
        from ipyray_runtime.client.transfer import download

        current = session.current()
        connection = current.connection_to(self._cluster, f"`{self._name}`")
        self._check_usable(connection)
        found = connection.client.call("Gateway/Find", pb.Lookup(keys=[self._key]), pb.Holdings)
        if not found.holdings:
            raise self._lost(connection)
        with contextlib.closing(CellOutput()) as output, Transfer(output, "fetching") as progress:
            payload = download(connection.client, found.holdings[0].value.payload, progress)
        value: Value_co = shipping.loads(
            payload, current.namespace, make_ref=ref_maker(self._cluster)
        )
        return value

    def __repr__(self) -> str:
        state = "released" if self._released else kept_values.state_of(self._cluster, self._key)
        where = _WHERE[state]
        return f"<Ref `{self._name}`: {self._type_name}, {format_size(self._size)}, {where}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_or_make, (self._cluster, self._key, self._name, self._type_name, self._size)

    def __getattr__(self, attribute: str) -> NoReturn:
        raise AttributeError(self._is_not_here(f"has no attribute {attribute!r}"))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        # NumPy would make an array of one object, and compute with that.
        raise TypeError(self._is_not_here("is not an array"))

    def _is_not_here(self, problem: str) -> str:
        name = self._name
        return (
            f"`{name}` {problem}: it is a Ref to a value on the cluster. "
            f"Use it in a %%remote cell, or fetch it with `{name}.get()`."
        )


def _find_or_make(cluster: str, key: str, name: str, type_name: str, size: int) -> Ref[Any]:
    ref = lifetime.find(key)
    if not isinstance(ref, Ref):
        ref = object.__new__(Ref)
        ref._cluster, ref._key = cluster, key
        lifetime.track(ref)
    ref._name = ref._name or name
    ref._type_name, ref._size = type_name or ref._type_name, size or ref._size
    return ref


def ref_maker(cluster: str) -> Callable[[str, str, str, int], Ref[Any]]:
    """There is one Ref for each key, so that copies of it count as its variables."""
    return functools.partial(_find_or_make, cluster)


def ref_to(cluster: str, kept: pb.KeptValue) -> Ref[Any]:
    return _find_or_make(cluster, kept.key, kept.name, kept.type_name, size_of(kept.payload))
