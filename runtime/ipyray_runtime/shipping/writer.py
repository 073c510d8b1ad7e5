"""Pickles values one by one, numbering the objects in them, and lays them out in a payload."""

import bisect
import collections
import io
import itertools
import operator
import pickle
import sys
import types
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import INLINE_BYTES
from ipyray_runtime.shipping import groups, held, reducing, setup_values
from ipyray_runtime.shipping.context import (
    SEAL,
    UNSEAL,
    Call,
    KeptHandle,
    Marker,
    Namespace,
    NotKept,
    Reducers,
    Sender,
)
from ipyray_runtime.shipping.lookup import is_importable, loaded_type, travels_by_value
from ipyray_runtime.shipping.memory import BlockIndex, Digests, Region, Span, gather, plan_regions
from ipyray_runtime.shipping.paths import Untransportable
from ipyray_runtime.shipping.payload import (
    MAX_PAYLOAD_BYTES,
    Location,
    PayloadBuilder,
    readable_size,
)
from ipyray_runtime.shipping.recursion import deeply
from ipyray_runtime.shipping.reducing import ATOMS, SCALARS
from ipyray_runtime.shipping.types import arrays, columns, frames, instances
from ipyray_runtime.shipping.types.missing import Missing

_LONG = 512
# A string that argparse compares by identity.
_SUPPRESS = ("value", Call(reducing.find_global, ("argparse", "SUPPRESS")))


class Bytes(NamedTuple):
    """Loads as a read-only view of `data`, whose digest may be known."""

    data: memoryview
    digest: bytes = b""


class LeftPart(NamedTuple):
    """A part that stays behind. It loads as None, or with a `message` as something that raises."""

    obj: Any
    reason: str
    message: str


def is_flat(container: Any) -> bool:
    """Whether a long built-in container holds only numbers and strings."""
    if len(container) < _LONG or not ATOMS.issuperset(map(type, container)):
        return False
    return type(container) is not dict or ATOMS.issuperset(map(type, container.values()))


@dataclass
class Segment:
    """One pickled value. Its stream does not depend on values that it shares nothing with."""

    name: str
    sender: Sender
    # The stream, and then the buffers that it refers to.
    buffers: list[Bytes] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    nodes: list[Any] = field(default_factory=list)
    kept: dict[str, Any] = field(default_factory=dict)
    # The ids of the objects in it that load as handles.
    handles: set[int] = field(default_factory=set)
    left: dict[int, LeftPart] = field(default_factory=dict)


@dataclass(eq=False)
class _Members:
    """A container's members among a segment's nodes. It pickles as their contents."""

    start: int
    stop: int
    loaded: Call  # the list of them, on the other side
    unwritten: groups.Grouping | None


class _SegmentPickler(reducing.ValuePickler):
    def __init__(
        self, segment: Segment, writer: "Writer", left: Mapping[int, LeftPart], *, grouping: bool
    ) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, segment.sender)
        self._segment = segment
        self._known = writer.known
        self._with_edits = writer.with_edits
        self._left = left
        # The persistent id of each object seen; None for one in the stream; a member's number.
        self._seen: dict[int, Any] = {}
        self._grouping = grouping
        self._members: list[_Members] = []
        self._suppress = getattr(sys.modules.get("argparse"), "SUPPRESS", None)
        self.last: Any = None

    def write(self, value: Any) -> None:
        segment = self._segment
        segment.buffers.append(Bytes(memoryview(b"")))
        self.dump(value)
        if issubclass(type(value), tuple | frozenset) and value:
            self._number(value)
        # The memo outlives a dump, so this tells the reader which of its objects has which number.
        self.dump(self._table() if self._members else segment.nodes)
        segment.buffers[0] = Bytes(memoryview(self._stream.getvalue()))

    def _table(self) -> Call:
        nodes, parts, start = self._segment.nodes, list[Any](), 0
        for members in self._members:
            parts += nodes[start : members.start], members.loaded
            start = members.stop
        parts.append(nodes[start:])
        self._seen.update(dict.fromkeys(map(id, parts)))
        return Call(groups.joined, tuple(parts))

    def persistent_id(self, obj: Any) -> Any:
        cls = type(obj)
        if cls in SCALARS:
            return None
        if (cls is str or cls is bytes) and len(obj) < INLINE_BYTES:
            return _SUPPRESS if obj is self._suppress else None
        key = id(obj)
        if self.sender.seals and cls is not tuple and (private := self._private(obj, cls)):
            return private[0]
        if key in self._seen:
            pid = self._seen[key]
            return self._member(pid) if type(pid) is int else pid
        if key in self._known:
            if key in self.sender.handles:
                self._segment.handles.add(key)
            return self._known[key]
        if key in setup_values.names:
            self._seen[key] = pid = "value", Call(setup_values.find, (setup_values.names[key],))
            return pid
        if (key in self._left or key in held.holdings or cls is object) and (
            pid := self._stand_in(obj)
        ):
            return pid
        self.last = obj
        if cls is list or cls is dict or cls is set:
            if obj is self.sender.namespace:
                return "namespace"
            return None if obj is self._segment.nodes else self._container(obj)
        if cls is tuple:
            flat = len(obj) >= _LONG and is_flat(obj)
            return self._number(obj, self._flat(obj)) if flat else None
        return self._other(obj, cls)

    def _stand_in(self, obj: Any) -> Any:
        """The persistent id of an object that stays here, or that the reader's modules hold."""
        if part := self._left.get(id(obj)):
            self._segment.left[id(obj)] = part
            if not part.message:
                return "value", None
            # Numbered, so that it is the notebook's own object again on the way back.
            return self._number(obj, ("value", Call(Missing, (part.message,))))
        if place := held.place_of(obj, with_edits=self._with_edits):
            self.sender.modules.add(place[0])
            self._seen[id(obj)] = pid = "value", Call(held.load, (place,))
            return pid
        return None

    def _private(self, obj: Any, cls: type) -> tuple[Any] | None:
        """The persistent id, in a tuple, of an object that belongs to a sealed one."""
        if issubclass(cls, loaded_type("numpy", "ndarray")):
            return (("value", Call(*arrays.reduce_array(obj, self.sender))),)
        return (None,) if frames.is_internal(cls) else None

    def _other(self, obj: Any, cls: Any) -> Any:
        if cls is Marker:
            self.sender.seals += (obj is SEAL) - (obj is UNSEAL)
            return obj.name
        if cls is _Members:
            contents, obj.unwritten = obj.unwritten.contents(), None
            return self._attach("view", Bytes(memoryview(contents)))
        if cls is Span:
            self._segment.spans.append(obj)
            return "span", len(self._segment.spans) - 1
        if cls in (Bytes, pickle.PickleBuffer, str, bytes, bytearray):
            return self._buffer(obj, cls)
        if issubclass(cls, KeptHandle):
            self._segment.kept[obj._key] = obj
            return "kept", obj._key
        if cls in (Call, NotKept) or reducing.is_immutable(cls) or self._is_shared(obj, cls):
            return None
        return self._number(obj)

    def _is_shared(self, obj: Any, cls: type) -> bool:
        """Whether the reader has its own object for this one."""
        if cls is types.FunctionType:
            return obj.__globals__ is not self.sender.namespace and is_importable(obj)
        if issubclass(cls, type):
            return not travels_by_value(obj)
        return issubclass(cls, types.ModuleType) or reducing.global_name(obj) is not None

    def _buffer(self, obj: Any, cls: type) -> Any:
        if cls is Bytes:
            return self._attach("view", obj)
        if cls is pickle.PickleBuffer:
            data = obj.raw()
            kind = "view" if data.readonly else "buffer"
            return self._attach(kind, Bytes(data)) if len(data) >= INLINE_BYTES else None
        if len(obj) < INLINE_BYTES:
            return self._number(obj)
        # A view of a bytearray would keep its owner from resizing it.
        data = obj.encode("utf-8", "surrogatepass") if cls is str else bytes(obj)
        return self._number(obj, self._attach(cls.__name__, Bytes(memoryview(data))))

    def _container(self, obj: Any) -> Any:
        if len(obj) >= _LONG:
            if is_flat(obj):
                return self._number(obj, self._flat(obj))
            if self._grouping and type(obj) is not set and (pid := self._grouped(obj)):
                return pid
        is_simple = type(obj) is list or ATOMS.issuperset(map(type, obj))
        if is_simple or not instances.has_stateful_keys(obj):
            return self._number(obj)
        return self._number(obj, ("value", Call(*instances.reduce_instance(obj, self.sender))))

    def _grouped(self, container: Any) -> Any:
        identical = [self._suppress] if self._suppress else []
        grouping = groups.plan(container, self._may_group, self._apart, identical)
        if grouping is None:
            return None
        nodes, objects = self._segment.nodes, grouping.members()
        start = len(nodes) + 1
        members = _Members(start, start + len(objects), Call(list, ()), grouping)
        state = (grouping.outline(), members.loaded, members)
        pid = self._number(
            container, ("value", Call(type(container), (), state, None, None, groups.load))
        )
        self._members.append(members)
        self._seen.update(zip(map(id, objects), itertools.count(start)))
        nodes += objects
        return pid

    def _may_group(self, cls: type) -> bool:
        """Whether `persistent_id` would number an instance, and `reduce` take it apart plainly."""
        is_own = cls in (Marker, Span, NotKept, Bytes, _Members) or issubclass(cls, KeptHandle)
        if is_own or cls in self.sender.reducers or (self.sender.seals and frames.is_internal(cls)):
            return False
        if issubclass(cls, tuple):
            return groups.is_named_tuple(cls) and reducing.is_left_to_pickle(cls)
        return columns.is_direct(cls) and reducing.is_plain(cls)

    def _apart(self, cls: type) -> Iterable[Collection[int]]:
        """The ids for which `persistent_id` or `reduce` has another answer."""
        tables = (self._seen, self._known, self._left, setup_values.names, held.holdings)
        return {id(self.sender.namespace)}, reducing.library_ids(cls), *(it.keys() for it in tables)

    def _member(self, number: int) -> Any:
        members = self._members[bisect.bisect(self._members, number, key=lambda it: it.start) - 1]
        if members.unwritten:
            raise groups.Entangled
        return "value", Call(operator.getitem, (members.loaded, number - members.start))

    def _flat(self, container: Any) -> Any:
        return self._attach("pickle", Bytes(memoryview(pickle.dumps(container, 5))))

    def _attach(self, kind: str, buffer: Bytes) -> tuple[str, int]:
        self._segment.buffers.append(buffer)
        return kind, len(self._segment.buffers) - 1

    def _number(self, obj: Any, pid: Any = None) -> Any:
        if id(obj) not in self._seen and id(obj) not in self._known:
            self._seen[id(obj)] = pid
            self._segment.nodes.append(obj)
        return pid


@dataclass
class Writer:
    """Builds one graph of values. An object that two values share is sent with the first."""

    namespace: Namespace
    reducers: Reducers
    with_bases: bool = False
    # Whether what has been changed in modules goes along, so that their objects need not.
    with_edits: bool = False
    # Persistent ids, by `id`, of objects that the reader has or will have by then.
    known: dict[int, Any] = field(default_factory=dict)
    # The objects among them for which the reader has only a handle.
    handles: set[int] = field(default_factory=set)
    # The memory that came from the reader, and the digests of the pieces that it still has.
    input_blocks: BlockIndex | None = None
    reader_has: Container[bytes] = ()
    digests: Digests = field(default_factory=Digests)
    segments: list[Segment] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)

    def pickle(self, name: str, value: Any, left: Mapping[int, LeftPart] = {}) -> Segment:
        """Pickle a value without adding it. Raises Untransportable."""
        last: list[Any] = [value]

        def attempt(*, grouping: bool) -> Segment:
            sender = Sender(
                self.namespace, self.reducers, self.known, self.handles, self.with_bases
            )
            segment = Segment(name, sender)
            pickler = _SegmentPickler(segment, self, left, grouping=grouping)
            try:
                pickler.write(value)
            except Exception:
                last[0] = pickler.last
                raise
            return segment

        try:
            with suppress(groups.Entangled):
                return deeply(lambda: attempt(grouping=True))
            return deeply(lambda: attempt(grouping=False))
        except Exception as error:
            raise Untransportable(value, last[0], error) from None

    def add(self, segment: Segment) -> Segment:
        pids = zip(itertools.repeat("node"), itertools.repeat(segment.name), itertools.count())
        self.known.update(zip(map(id, segment.nodes), pids, strict=False))
        self.segments.append(segment)
        return segment

    def size_of(self, segment: Segment) -> int:
        """How many bytes the segment would add."""
        spans = [span for span in segment.spans if not self._in_input(span)]
        in_arrays = sum(window.size for region in plan_regions(spans) for window in region.windows)
        return in_arrays + sum(len(buffer.data) for buffer in segment.buffers)

    def finish(self, builder: PayloadBuilder) -> dict[str, Any]:
        """Put the bytes into `builder`, and return the header that a Reader needs."""
        spans = (span for segment in self.segments for span in segment.spans)
        self.regions = plan_regions(span for span in spans if not self._in_input(span))
        self._check_size()
        numbers = {id(span): n for n, region in enumerate(self.regions) for span in region.spans}
        regions: dict[int, Any] = {}
        segments = [self._lay_out(segment, builder, numbers, regions) for segment in self.segments]
        senders = [segment.sender for segment in self.segments]
        return {
            "python": sys.version_info[:2],
            "segments": segments,
            "regions": [regions[number] for number in range(len(regions))],
            "sources": {name: text for s in senders for name, text in s.sources.items()},
            "kept": sorted({key for segment in self.segments for key in segment.kept}),
        }

    def _in_input(self, span: Span) -> tuple[str, int, int] | None:
        if self.input_blocks is None or span.private:
            return None
        found = self.input_blocks.find(span.low, span.high)
        return found and ("input", found[0], span.window.offset - found[1].address)

    def _check_size(self) -> None:
        total = sum(window.size for region in self.regions for window in region.windows)
        total += sum(len(buffer.data) for segment in self.segments for buffer in segment.buffers)
        if total > MAX_PAYLOAD_BYTES:
            largest = max(self.segments, key=self.size_of)
            raise NotSerializable(
                f"These values hold {readable_size(total)}, over the limit of "
                f"{readable_size(MAX_PAYLOAD_BYTES)} for one trip; the largest is "
                f"`{largest.name}`. Load it where it is used, or send a part of it."
            )

    def _lay_out(
        self,
        segment: Segment,
        builder: PayloadBuilder,
        numbers: dict[int, int],
        regions: dict[int, Any],
    ) -> tuple[Any, ...]:
        buffers = list(segment.buffers)
        places, new = [], {}
        for span in segment.spans:
            place = self._in_input(span)
            if place is None:
                number = numbers[id(span)]
                region = self.regions[number]
                place = ("region", number, span.window.offset - region.low)
                if number not in regions and number not in new:
                    new[number] = len(buffers)
                    buffers += self._contents(region)
            places.append((*place, span.window.strides))
        locations: list[Location] = builder.add(segment.name, buffers, self.reader_has)
        for number, start in new.items():
            region = self.regions[number]
            regions[number] = (
                region.high - region.low,
                [tuple(window) for window in region.windows],
                locations[start : start + len(region.windows)],
                len(region.spans) == 1,
                region.spans[0].private,
            )
        self.sizes[segment.name] = sum(len(buffer.data) for buffer in buffers)
        return segment.name, locations[: len(segment.buffers)], places

    def _contents(self, region: Region) -> Iterable[Bytes]:
        memory = region.memory()
        for window in region.windows:
            data = gather(memory, window)
            yield Bytes(data, self.digests.known(data))

    def take_lasting_nodes(self) -> list[Any]:
        """Every numbered object in order, with None for those that only pickling had made.

        A change to such a temporary must count as a change to the object that it describes.
        They are the ones that nothing else refers to. A parent is mostly numbered before its
        children, so one pass frees nearly all.
        """
        nodes = []
        owners = collections.Counter[int]()
        for segment in self.segments:
            nodes += segment.nodes
            segment.nodes = []
            owners.update(id(span.owner) for span in segment.spans)
        nodes.append(object())
        alone = next(map(sys.getrefcount, reversed(nodes)))
        nodes.pop()
        limits: Iterable[int] = itertools.repeat(alone)
        if owners:  # an array is also held by each of its spans
            with_spans = {key: alone + count for key, count in owners.items()}
            limits = list(map(with_spans.get, map(id, nodes), limits))
        has_freed = True
        while has_freed:
            has_freed = False
            is_alone = map(operator.le, map(sys.getrefcount, nodes), limits)
            for number in itertools.compress(itertools.count(), is_alone):
                nodes[number], has_freed = None, True
        return nodes
