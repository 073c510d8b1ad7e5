"""The kernel's side of a cell: sends its inputs, and applies its reply."""

import bisect
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ipyray_runtime.shipping import replies
from ipyray_runtime.shipping.analysis import inputs
from ipyray_runtime.shipping.analysis.embedded import words_in
from ipyray_runtime.shipping.analysis.names import CellNames
from ipyray_runtime.shipping.collector import without_collection
from ipyray_runtime.shipping.context import Namespace, Reducers
from ipyray_runtime.shipping.lookup import loaded_type
from ipyray_runtime.shipping.payload import Payload, PayloadBuilder, PayloadContents, read_header
from ipyray_runtime.shipping.replies import Applied, Originals
from ipyray_runtime.shipping.values import NOTHING, MakeRef
from ipyray_runtime.shipping.writer import Writer


class SentInputs:
    """A cell's inputs as they were sent. It holds the originals, which a reply patches."""

    def __init__(self, writer: Writer, cell: CellNames | None, resizable: list[str]) -> None:
        senders = [segment.sender for segment in writer.segments]
        builder = PayloadBuilder()
        header = writer.finish(builder)
        header["submodules"] = inputs.used_submodules(senders, cell.attributes if cell else ())
        header["deletable"] = list(cell.only_deleted & writer.namespace.keys()) if cell else []
        header["resizable"] = resizable
        nodes = writer.take_lasting_nodes()
        header["temporary"] = [number for number, obj in enumerate(nodes) if obj is None]
        kept = {key: ref for segment in writer.segments for key, ref in segment.kept.items()}
        self.originals = Originals(writer.namespace, nodes, writer.regions, kept)
        self.payload: Payload = builder.finish(header)
        self.sizes: dict[str, int] = writer.sizes
        self.kept_keys: set[str] = set(kept)
        self.modules: set[str] = set(header["submodules"]).union(*(s.modules for s in senders))
        self.generators = [s.name for s in writer.segments if s.sender.has_generator]
        self.notes: list[str] = _sharing_notes(writer)
        if cell and cell.looks_up:
            self.notes.append(
                f"This cell uses {cell.looks_up}(), and only the variables that it names were "
                "sent. Add others with -i."
            )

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
) -> SentInputs:
    """Pickle the named variables and all that they use. Raises NotSerializable."""
    resizable = [name for name in cell.resized if _is_resizable(name, namespace)] if cell else []
    writer = Writer(namespace, reducers, with_bases=True)

    def visit(name: str, value: Any) -> Iterable[str]:
        segment = writer.add(writer.pickle(name, value))
        return [*segment.sender.globals, *replies.globals_of_kept(segment.kept)]

    required = set(names) - (cell.only_deleted if cell else set())
    values = {**_values(required, namespace, cell), **extra}
    inputs.visit_inputs(values, namespace, visit, lambda name: _is_optional(name, required, cell))
    return SentInputs(writer, cell, resizable)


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
    if cell.looks_up:  # as in eval(formula), where the formula is a variable
        for value in inputs.named_values(names, namespace).values():
            texts = value if type(value) in (list, tuple, set) else [value]
            names = names.union(*(words_in(text) for text in texts if type(text) is str))
    return inputs.named_values(names, namespace)


def _is_optional(name: str, required: set[str], cell: CellNames | None) -> bool:
    """Whether a variable is likely not needed: if it is, the cell meets a NameError."""
    if cell is None or name in required or name.startswith(inputs.HIDDEN_PREFIX):
        return False
    return name in cell.assigns or name in cell.mentions or bool(cell.looks_up)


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
