"""Brings what a cell left on a worker into the notebook."""

import functools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, field
from typing import TYPE_CHECKING, Any

import cachetools

from ipyray_runtime.protocol.blocks import spread
from ipyray_runtime.shipping import extras
from ipyray_runtime.shipping.collector import without_collection
from ipyray_runtime.shipping.context import Namespace, Receiver
from ipyray_runtime.shipping.memory import Region, scatter
from ipyray_runtime.shipping.paths import type_name
from ipyray_runtime.shipping.payload import Payload, PayloadContents, read_header
from ipyray_runtime.shipping.reader import EXTRA, PATCHES, VALUE, Reader
from ipyray_runtime.shipping.types import devices, instances, tensors
from ipyray_runtime.shipping.values import MakeRef

if TYPE_CHECKING:
    from ipyray_runtime.shipping.sent_inputs import SentInputs

# The notebook variables that each kept value's functions use, which go along when it is an input.
_kept_globals = cachetools.FIFOCache[str, list[str]](4096)
_lock = threading.RLock()


def note_globals(key: str, names: list[str]) -> None:
    with _lock:
        _kept_globals[key] = names


def globals_of_kept(keys: Iterable[str]) -> list[str]:
    with _lock:
        return [name for key in keys for name in _kept_globals.get(key, ())]


@dataclass
class Originals:
    """The notebook's own objects, by the numbers that they were sent under."""

    namespace: Namespace
    nodes: Sequence[Any] = ()
    regions: Sequence[Region] = ()
    kept: dict[str, Any] = field(default_factory=dict)


@dataclass
class Applied:
    """The last expression's value, what the user should be told, and the names that were bound."""

    value: Any
    notes: list[str]
    bound: list[str]
    edits: list[Any]  # what the cell changed in modules


def _find_ref(refs: dict[str, Any], described: dict[str, Any], make_ref: MakeRef, key: str) -> Any:
    """The handle of a kept value that a reply mentions."""
    if key not in refs:
        name, kind, size, used = described.get(key, ("", "", 0, []))
        if used:
            note_globals(key, used)
        refs[key] = make_ref(key, name, kind, size)
    return refs[key]


@dataclass
class Reply:
    """One graph of outputs. Only `apply` changes the notebook."""

    _header: dict[str, Any]
    contents: InitVar[PayloadContents]
    _originals: Originals
    _make_ref: MakeRef

    def __post_init__(self, contents: PayloadContents) -> None:
        header, sent = self._header, self._originals
        refs = {key: ref for key, ref in sent.kept.items() if key not in header["updated"]}
        # No method: that cycle would keep the reply's values and handles until a collection.
        find = functools.partial(_find_ref, refs, header["refs"], self._make_ref)
        receiver = Receiver(sent.namespace, sent.namespace, match_classes=header["whole"])
        self._reader = Reader(header, contents, receiver, find, sent.nodes, sent.regions)

    def value(self) -> Any:
        names = [name for name, *_ in self._header["segments"]]
        return self._reader.load(names.index(VALUE) + 1)[VALUE] if VALUE in names else None

    @without_collection()
    def load(self) -> dict[str, Any]:
        """Load all of it, and return the variables that `apply` would bind."""
        loaded = self._reader.load().items()
        return {name: it for name, it in loaded if not name.startswith((VALUE, PATCHES, EXTRA))}

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes that came for each variable."""
        return dict(self._header.get("sizes", {}))

    @property
    def notes(self) -> list[str]:
        return [*self._header["notes"], *self._reader.receiver.notes]

    @without_collection()
    def apply(self) -> Applied:
        loaded = self._reader.load()
        value = loaded.pop(VALUE, None)
        batches = [loaded.pop(name) for name in list(loaded) if name.startswith(PATCHES)]
        edits, notes = extras.take(loaded), self.notes
        if batches:
            notes += self._patch([patch for batch in batches for patch in batch])
            instances.rehash(self._reader.receiver.keyed)
        for key in self._header["updated"]:
            self._reader.find_kept(key)
        namespace = self._originals.namespace
        for name in self._header["deleted"]:
            namespace.pop(name, None)
        namespace.update(loaded)
        return Applied(value, list(dict.fromkeys(notes)), list(loaded), edits)

    def _patch(self, patches: list[tuple[Any, ...]]) -> list[str]:
        notes = []
        writes = [patch for patch in patches if patch[0] is None]
        for _, number, written in writes:
            notes += self._write(self._originals.regions[number], written)
        changes = [patch for patch in patches if patch[0] is not None]
        for _, number, change, arguments in sorted(changes, key=lambda patch: patch[0]):
            target = self._originals.nodes[number]
            try:
                change(target, *arguments)
            except Exception as error:
                notes.append(
                    f"A change to {self._name_of(target)} could not be repeated in the notebook "
                    f"({type(error).__name__}: {error})."
                )
        if writes:
            regions = [self._originals.regions[number] for _, number, _ in writes]
            owners = {id(span.owner) for region in regions for span in region.spans}
            tensors.mark_written(self._originals.nodes, owners)
        return notes

    def _write(self, region: Region, written: dict[int, memoryview] | tuple[Any, ...]) -> list[str]:
        """`written` has whole windows by their numbers, or else places and their bytes."""
        owner = region.spans[0].owner
        if region.moved():
            return [f"{self._name_of(owner)} was resized here, so the cell's change to it is lost."]
        if not any(span.writable or _can_write(span.owner) for span in region.spans):
            return [f"{self._name_of(owner)} is read-only here, so the cell's change is lost."]
        memory = region.memory()
        devices.read_device(owner, region.low, region.high)  # for what lies between the windows
        if isinstance(written, tuple):
            places, data = written
            spread(data, (memory[start:stop] for start, stop in places))
        else:
            for index, data in written.items():
                scatter(memory, region.windows[index], data)
        devices.write_device(owner, region.low, region.high)
        return []

    def _name_of(self, obj: Any) -> str:
        names = (name for name, value in self._originals.namespace.items() if value is obj)
        return next((f"`{name}`" for name in names), f"a {type_name(obj)}")


def _can_write(array: Any) -> bool:
    """Whether a read-only array's memory is writable, as the cell's `setflags` assumed."""
    while getattr(array, "base", None) is not None:
        array = array.base
    if hasattr(array, "flags"):
        return bool(array.flags.owndata)
    return isinstance(array, bytearray) or (type(array) is memoryview and not array.readonly)


class Detached:
    """A background job's outputs, which any kernel can read."""

    def __init__(self, payload: Payload, namespace: Namespace, make_ref: MakeRef) -> None:
        self._header = read_header(payload)
        self._payload = payload
        self._namespace = namespace
        self._make_ref = make_ref
        self._whole = self._reply(self._header, Originals(namespace))
        self.notes: list[str] = self._header["notes"]

    @property
    def value(self) -> Any:
        return self._whole.value()

    def open(self, sent: "SentInputs | None" = None) -> Reply:
        """The cell's variables. Given its inputs, the reply patches changed inputs in place."""
        if sent is not None and "patching" in self._header:
            return self._reply(self._header["patching"], sent.originals)
        return self._whole

    def _reply(self, header: dict[str, Any], originals: Originals) -> Reply:
        # Two graphs may share pieces, so neither can have them as its own memory.
        contents = PayloadContents(self._payload, reusable="patching" in self._header)
        return Reply(header, contents, originals, self._make_ref)
