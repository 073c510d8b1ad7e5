"""The kernel's side of a cell: sends its inputs, and applies its reply."""

import bisect
import itertools
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ipyray_runtime.protocol import INLINE_BYTES
from ipyray_runtime.shipping import extras, parts, replies
from ipyray_runtime.shipping.analysis import inputs, subclasses
from ipyray_runtime.shipping.analysis.embedded import tables_in, words_in
from ipyray_runtime.shipping.analysis.names import CellNames
from ipyray_runtime.shipping.collector import without_collection
from ipyray_runtime.shipping.context import Namespace, Reducers
from ipyray_runtime.shipping.lookup import loaded_type
from ipyray_runtime.shipping.paths import Untransportable
from ipyray_runtime.shipping.payload import Payload, PayloadBuilder, PayloadContents, read_header
from ipyray_runtime.shipping.replies import Applied, Originals
from ipyray_runtime.shipping.values import NOTHING, MakeRef
from ipyray_runtime.shipping.writer import Segment, Writer


class SentInputs:
    """A cell's inputs as they were sent. It holds the originals, which a reply patches."""

    def __init__(
        self,
        writer: Writer,
        cell: CellNames | None,
        resizable: list[str],
        optional: list[Segment],
        notes: list[str],
    ) -> None:
        senders = [segment.sender for segment in writer.segments]
        builder = PayloadBuilder()
        header = writer.finish(builder)
        header["submodules"] = inputs.used_submodules(senders, cell.attributes if cell else ())
        header["deletable"] = list(cell.only_deleted & writer.namespace.keys()) if cell else []
        header["resizable"] = resizable
        header["optional"] = {segment.name: len(segment.nodes) for segment in optional}
        nodes = writer.take_lasting_nodes()
        header["temporary"] = [number for number, obj in enumerate(nodes) if obj is None]
        kept = {key: ref for segment in writer.segments for key, ref in segment.kept.items()}
        self.originals = Originals(writer.namespace, nodes, writer.regions, kept)
        self.payload: Payload = builder.finish(header)
        self.sizes: dict[str, int] = {
            name: size
            for name, size in writer.sizes.items()
            if name not in header["optional"] and not name.startswith(subclasses.SEGMENT)
        }
        self.kept_keys: set[str] = set(kept)
        # The variables that its notebook functions use.
        self.globals: set[str] = set().union(*(sender.globals for sender in senders))
        self.modules: set[str] = set(header["submodules"]).union(
            *(s.sender.modules for s in writer.segments if s.name in self.sizes)
        )
        # Those that only edits and subclasses need.
        self.other_modules: set[str] = set().union(*(s.modules for s in senders)) - self.modules
        self.generators = [
            s.name for s in writer.segments if s.sender.has_generator and s.name in self.sizes
        ]
        self.notes: list[str] = notes + _sharing_notes(writer)
        if cell and cell.looks_up:
            self.notes.append(
                f"This cell uses {cell.looks_up}(), and only the variables that it names were "
                "sent. Add others with -i."
            )

    def readable_pieces(self) -> Payload:
        """A piece may be a view of an array, which a resize in the notebook has since freed."""
        large = (it for it in self.originals.regions if it.high - it.low >= INLINE_BYTES)
        return [] if any(region.moved() for region in large) else self.payload

    def open(self, payload: Payload, make_ref: MakeRef) -> replies.Reply:
        contents = PayloadContents(payload, self.payload)
        return replies.Reply(read_header(payload), contents, self.originals, make_ref)

    def apply(self, payload: Payload, make_ref: MakeRef) -> Applied:
        """Bring a reply into the notebook. Nothing changes unless all of it can be loaded."""
        return self.open(payload, make_ref).apply()


@without_collection()
def pack(
    names: Iterable[str],
    namespace: Namespace,
    *,
    extra: Mapping[str, object] = NOTHING,
    reducers: Reducers = NOTHING,
    cell: CellNames | None = None,
    edits: extras.FindExtras | None = None,
    with_subclasses: bool = False,
) -> SentInputs:
    """Pickle the named variables and all that they use. Raises NotSerializable.

    `edits` finds what has been changed in modules. `with_subclasses` is for code that lists a
    class's subclasses out of the cell's sight.
    """
    resizable = [name for name in cell.resized if _is_resizable(name, namespace)] if cell else []
    required = set(names) - (cell.only_deleted if cell else set())
    values = {**_values(required, namespace, cell), **extra}
    writer = Writer(namespace, reducers, with_bases=True, with_edits=edits is not None)
    notes: list[str] = []

    def visit(name: str, value: Any) -> Iterable[str]:
        if any(segment.name == name for segment in earlier):
            return ()
        segment = writer.add(parts.pickle_without_parts(writer, name, value, as_input=True))
        if segment.left:
            notes.extend(parts.describe(name, value, segment, "the cell fails if it uses it"))
        return [*segment.sender.globals, *replies.globals_of_kept(segment.kept)]

    def add_globals(segments: list[Segment]) -> None:
        used = itertools.chain.from_iterable(segment.sender.globals for segment in segments)
        earlier[:] = writer.segments
        inputs.visit_inputs(inputs.named_values(used, namespace), namespace, visit, lambda _: True)

    earlier: list[Segment] = []
    inputs.visit_inputs(values, namespace, visit, lambda name: _is_optional(name, required, cell))
    if listed := _listed_subclasses(writer, cell, anyway=with_subclasses):
        # They go first, since a base lists them in the order in which they are made.
        writer = Writer(namespace, reducers, with_bases=True, with_edits=writer.with_edits)
        notes.clear()
        first = _add_subclasses(writer, listed, notes)
        inputs.visit_inputs(values, namespace, visit, lambda it: _is_optional(it, required, cell))
        add_globals(first)
    count = len(writer.segments)
    if edits and (added := extras.add(writer, edits, notes)):
        add_globals(added)
    optional = writer.segments[count:]
    return SentInputs(writer, cell, resizable, optional, notes)


def _listed_subclasses(writer: Writer, cell: CellNames | None, *, anyway: bool) -> list[type]:
    mentioned = set[str]().union(*(segment.sender.attributes for segment in writer.segments))
    mentioned |= (cell.attributes | cell.reads) if cell else set()
    if not anyway and subclasses.METHOD not in mentioned:
        return []
    sent = (node for segment in writer.segments for node in segment.nodes)
    return subclasses.reachable_subclasses(sent, writer.namespace, mentioned)


def _add_subclasses(writer: Writer, classes: list[type], notes: list[str]) -> list[Segment]:
    for number, cls in enumerate(classes):
        try:
            writer.add(writer.pickle(f"{subclasses.SEGMENT}{number}", cls))
        except Untransportable as error:
            notes.append(f"The subclass `{cls.__qualname__}` was left behind: {error.reason}")
    return list(writer.segments)


def _is_resizable(name: str, namespace: Namespace) -> bool:
    """Whether a variable is an array that nothing else refers to, which `resize` insists on.

    Watching it would be such a reference. It needs no watching: to rebind its only name is the
    same as to change it in place.
    """
    if type(namespace.get(name)) is not loaded_type("numpy", "ndarray"):
        return False
    alone = {name: object()}
    unshared = sys.getrefcount(namespace[name]) == sys.getrefcount(alone[name])
    return unshared and bool(namespace[name].flags.owndata and namespace[name].flags.writeable)


def _values(names: set[str], namespace: Namespace, cell: CellNames | None) -> dict[str, Any]:
    if cell is None:
        return inputs.named_values(names, namespace)
    names = names | cell.mentions
    if cell.looks_up or cell.runs_sql:  # as in eval(formula), where the formula is a variable
        find = words_in if cell.looks_up else tables_in
        for value in inputs.named_values(names, namespace).values():
            texts = value.values() if type(value) is dict and cell.runs_sql else value
            texts = texts if type(value) in (list, tuple, set, dict) else [value]
            names = names.union(*(find(text) for text in texts if type(text) is str))
    return inputs.named_values(names, namespace)


def _is_optional(name: str, required: set[str], cell: CellNames | None) -> bool:
    """Whether a variable is likely not needed: if it is, the cell meets a NameError."""
    if cell is None or name in required or name.startswith(inputs.HIDDEN_PREFIX):
        return False
    return name in cell.assigns or name in cell.mentions or bool(cell.looks_up) or cell.runs_sql


def _sharing_notes(writer: Writer) -> list[str]:
    """pandas objects get memory of their own, so say when a writable array was part of one."""
    names = {id(span): segment.name for segment in writer.segments for span in segment.spans}
    shared = [region for region in writer.regions if not region.spans[0].private]
    pairs = set()
    for region in writer.regions[len(shared) :]:
        before = bisect.bisect_left(shared, region.high, key=lambda other: other.low)
        if before and region.low < shared[before - 1].high:
            writable = (span for span in shared[before - 1].spans if span.writable)
            pairs |= {(names[id(span)], names[id(region.spans[0])]) for span in writable}
    return [
        f"`{name}` shares memory with the pandas object `{frame}`, but not on the worker: "
        "a change to one does not show in the other there."
        for name, frame in sorted(pairs)
        if name != frame
    ]
