"""Single, self-contained values: kept values, mapped items, exceptions and stored results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeAlias

from ipyray_runtime.errors import NotSerializable, ObjectLost
from ipyray_runtime.shipping import parts
from ipyray_runtime.shipping.analysis import inputs
from ipyray_runtime.shipping.context import Namespace, Receiver, Reducers
from ipyray_runtime.shipping.paths import Untransportable, type_name
from ipyray_runtime.shipping.payload import Payload, PayloadBuilder, PayloadContents, read_header
from ipyray_runtime.shipping.reader import LoadedObjects, Reader
from ipyray_runtime.shipping.types.functions import Scope
from ipyray_runtime.shipping.writer import Writer

MakeRef: TypeAlias = Callable[[str, str, str, int], Any]
# A kept value's payload, or what loads a job's result, given the way to find kept values.
KeptSource: TypeAlias = Payload | Callable[[Callable[[str], Any]], Any]
NOTHING: Mapping[Any, Any] = MappingProxyType({})


def dumps(
    value: Any,
    namespace: Namespace,
    *,
    label: str,
    reducers: Reducers = NOTHING,
    with_globals: bool = True,
    notes: list[str] | None = None,
) -> Payload:
    """Pickle one value. `with_globals` adds the variables that its notebook functions use.

    Given a list for `notes`, parts of the value that cannot travel are left behind.
    """
    try:
        writer = Writer(namespace, reducers)
        return write_value(value, writer, label, with_globals=with_globals, notes=notes)
    except Untransportable as error:
        raise inputs.refusal(label, error) from None


def write_value(
    value: Any,
    writer: Writer,
    label: str,
    *,
    with_globals: bool = True,
    notes: list[str] | None = None,
) -> Payload:
    namespace = writer.namespace
    if notes is None:
        first = writer.add(writer.pickle(label, value))
    else:
        first = writer.add(parts.pickle_without_parts(writer, label, value))
        notes += parts.describe(label, value, first, "is None in what was kept")
    used = inputs.named_values(first.sender.globals if with_globals else (), namespace)
    # The value's own variable needs no second copy.
    itself = label in used and used.pop(label) is value

    def visit(name: str, found: Any) -> list[str]:
        names = writer.add(writer.pickle(name, found)).sender.globals
        return [name for name in names if name != label]

    inputs.visit_inputs(used, namespace, visit, is_optional=lambda name: True)
    builder = PayloadBuilder()
    header = writer.finish(builder)
    header["globals"] = [segment.name for segment in writer.segments[0 if itself else 1 :]]
    header["type"] = type_name(value)
    return builder.finish(header)


@dataclass
class KeptValues:
    """Loads each kept value once, or stands a handle in for it."""

    _namespace: Namespace
    _payloads: Mapping[str, KeptSource]
    _make_ref: MakeRef | None = None
    # The notebook's variables that are about to be bound, which stored functions should see.
    arriving: frozenset[str] = frozenset()
    values: dict[str, Any] = field(default_factory=dict)
    objects: dict[str, LoadedObjects] = field(default_factory=dict)
    _copies: dict[str, Any] = field(default_factory=dict)

    def find(self, key: str) -> Any:
        if key in self.values:
            return self.values[key]
        source = self._payloads.get(key)
        if callable(source):  # a job's result, of which a run has a copy
            if key not in self._copies:
                self._copies[key] = source(self.find)
            return self._copies[key]
        if source is not None:
            self.values[key], reader = self.read(source)
            self.objects[key] = reader.objects()
            return self.values[key]
        if self._make_ref is None:
            raise ObjectLost(f"The kept value {key} was not sent with the value that holds it.")
        return self._make_ref(key, "", "", 0)

    def read(self, payload: Payload) -> tuple[Any, Reader]:
        header = read_header(payload)
        if "globals" not in header:
            raise NotSerializable("These bytes are a cell's inputs or outputs, and not one value.")
        namespace = self._namespace
        missing = [name for name in header["globals"] if name not in namespace]
        scope = namespace if self.arriving.issuperset(missing) else Scope(namespace)
        receiver = Receiver(namespace, scope, match_classes=True)
        reader = Reader(header, PayloadContents(payload), receiver, self.find)
        loaded = reader.load(1 if scope is namespace else None)
        if isinstance(scope, Scope):
            scope.travelled.update((name, loaded[name]) for name in header["globals"])
        return next(iter(loaded.values())), reader


def loads(
    payload: Payload,
    namespace: Namespace,
    *,
    kept: Mapping[str, KeptSource] = NOTHING,
    make_ref: MakeRef | None = None,
) -> Any:
    """Load what `dumps` made. Large writable pieces become the memory of the value's arrays."""
    return KeptValues(namespace, kept, make_ref).read(payload)[0]


def kept_keys(payload: Payload) -> set[str]:
    """The keys of the kept values that a payload refers to."""
    return set(read_header(payload)["kept"])
