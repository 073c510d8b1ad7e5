"""A value that stays on the cluster."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, Generic, NoReturn, TypeVar

from humanfriendly import format_size

from ipyray import session
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import Transfer
from ipyray.session import kept_values, lifetime
from ipyray_runtime import shipping
from ipyray_runtime.process_state.sources import is_users
from ipyray_runtime.protocol import CALL_ARGUMENTS, CALL_FUNCTION
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import size_of
from ipyray_runtime.shipping import outline

Value_co = TypeVar("Value_co", covariant=True)
# From this size, a value that comes home in place of a Ref gets a note.
_LARGE_BYTES = 1_000_000
_WHERE = {
    "kept": "on the cluster; .get() fetches it",
    "released": "released",
    "left": "kept on a cluster that this notebook is not on",
}


class Ref(lifetime.OwningHandle, shipping.KeptHandle, Generic[Value_co]):
    """A value that stays on the cluster. Remote code uses it as the value itself.

    Its methods, other attributes, items and `len` are worked out there. It is freed when the
    notebook deletes or rebinds its last variable.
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

    @property
    def _state(self) -> str:
        return "released" if self._released else kept_values.state_of(self._cluster, self._key)

    def __repr__(self) -> str:
        where = _WHERE[self._state]
        facts = filter(None, [self._type_name, self._outline.shape, format_size(self._size), where])
        return f"<Ref `{self._name}`: {', '.join(facts)}>"

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """With a preview, unless it is shown inside another object."""
        is_shown = len(printer.stack) <= 1 and self._state == "kept"
        preview = self._outline.preview if is_shown else ""
        printer.text(f"{self!r}\n{preview}".rstrip())

    @property
    def _outline(self) -> outline.Outline:
        return outline.Outline.decoded(kept_values.outline_of(self._key))

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_or_make, (self._cluster, self._key, self._name, self._type_name, self._size)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or not _is_deliberate(sys._getframe(1)):
            raise AttributeError(self._is_not_here(f"has no attribute {attribute!r}"))
        if attribute in self._outline.members.split():
            return _Member(self, attribute)
        return self._run(getattr, (attribute,), cpus=0)

    def __len__(self) -> int:
        if not _is_deliberate(sys._getframe(1)):
            raise TypeError(self._is_not_here("has no length here"))
        return int(self._run(len, (), cpus=0))

    def __getitem__(self, key: Any) -> Any:
        if not _is_deliberate(sys._getframe(1)):
            raise TypeError(self._is_not_here("has no items here"))
        return self._run(operator.getitem, (key,), cpus=0)

    def __bool__(self) -> bool:
        return True

    # Python would loop through `__getitem__`, with a trip to the cluster for each item.
    __iter__ = None

    def _run(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any] = {},
        cpus: float | None = None,
    ) -> Any:
        """Call `function(value, *args, **kwargs)` on a worker, as a waiting cell would."""
        from ipyray.cells.request import Code
        from ipyray.flags.run import RunOptions
        from ipyray.handles.submission import RunTarget, Submission

        connection = session.current().connection_to(self._cluster, f"`{self._name}`")
        hidden = {CALL_FUNCTION: function, CALL_ARGUMENTS: ((self, *args), dict(kwargs))}
        code = Code(call=pb.Call(), hidden=hidden)
        return Submission(connection, code, RunOptions(cpus=cpus), RunTarget()).wait().unwrap()

    def __array__(self, *_: object, **__: object) -> NoReturn:
        # NumPy would make an array of one object, and compute with that.
        raise TypeError(self._is_not_here("is not an array"))

    def _is_not_here(self, problem: str) -> str:
        name = self._name
        return (
            f"`{name}` {problem}: it is a Ref to a value on the cluster. "
            f"Use it in a %%remote cell, or fetch it with `{name}.get()`."
        )


class _Member:
    """A method of a kept value, or an indexer such as `iloc`."""

    def __init__(self, ref: Ref[Any], name: str) -> None:
        self._ref, self.__name__ = ref, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ref._run(outline.call_member, (self.__name__, *args), kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._ref._run(outline.index_member, (self.__name__, key), cpus=0)

    __iter__ = None

    def __repr__(self) -> str:
        return f"<`{self._ref.name}.{self.__name__}`, which runs on the cluster>"


def _is_deliberate(caller: FrameType) -> bool:
    """Libraries and front ends probe any object, and must not start work by that."""
    return is_users(caller.f_globals)


def homecoming_notes(sizes: Mapping[str, int], namespace: Mapping[str, Any]) -> list[str]:
    """Call it before a reply, whose variables have these sizes, is applied."""
    return [
        f"`{name}` was kept on the cluster, and this cell assigned it, so its new value "
        f"({format_size(size)}) came to the notebook. Add `--keep {name}` to leave it there."
        for name, size in sizes.items()
        if size >= _LARGE_BYTES and type(namespace.get(name)) is Ref
    ]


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
    kept_values.note_outlines([kept])
    return _find_or_make(cluster, kept.key, kept.name, kept.type_name, size_of(kept.payload))
