"""Writes a reply: the value, the variables and the patches, leaving behind what cannot travel."""

import gc
import os
import types
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import INLINE_BYTES
from ipyray_runtime.shipping import parts
from ipyray_runtime.shipping.changes import patches
from ipyray_runtime.shipping.changes.tracker import InputChanges
from ipyray_runtime.shipping.outline import outline_of
from ipyray_runtime.shipping.paths import Untransportable, reachable, type_name
from ipyray_runtime.shipping.payload import Payload, read_header, readable_size
from ipyray_runtime.shipping.reader import PATCHES, VALUE, describe
from ipyray_runtime.shipping.reducing import ATOMS
from ipyray_runtime.shipping.types.instances import MAPPINGS, attributes_of, items_of, layout_of
from ipyray_runtime.shipping.values import write_value
from ipyray_runtime.shipping.writer import Segment, Writer

_MAX_REPR = 100_000
_MAX_NOTES = 20
_FOR_LATER_CELLS = " If later cells need it, make it in a `%%remote --setup` cell."


@dataclass(frozen=True)
class KeptValue:
    """A value that stays on the cluster. `loads` reads its payload."""

    key: str
    name: str
    type_name: str
    payload: Payload
    outline: str = ""


class LeftBehind:
    """Shows the same as a result that could not leave its worker."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def _as_shown(value: Any) -> str:
    """As a notebook prints it, if this node has IPython."""
    with suppress(Exception):
        from IPython.lib.pretty import pretty

        return str(pretty(value))
    with suppress(Exception):
        return repr(value)
    return object.__repr__(value)


def _is_built_from(value: Any, kept: set[int]) -> bool:
    """Whether a part of `value`, such as a bound method or an iterator, needs the real thing."""
    return any(
        not kept.isdisjoint(map(id, gc.get_referents(part)))
        for part in reachable([value], stop_at=kept).values()
        if layout_of(type(part)) is None and type(part) is not types.CellType
    )


def has_identity(value: Any) -> bool:
    """Whether meeting this object again means the same value, and not a coincidence."""
    if type(value) in (str, bytes):
        return len(value) >= INLINE_BYTES
    return type(value) not in ATOMS and not (type(value) is tuple and not value)


class KeptValueWriter:
    """Turns values into kept values, once each however many graphs refer to them."""

    def __init__(self, new_writer: Callable[[], Writer], loaded: Mapping[str, Any]) -> None:
        self.kept: list[KeptValue] = []
        self.keys = {id(value): key for key, value in loaded.items() if has_identity(value)}
        self.by_name: dict[str, str] = {}
        self.descriptions: dict[str, tuple[str, str, int, list[str]]] = {}
        self.notes: list[str] = []
        self._new_writer = new_writer

    def keep(self, name: str, value: Any, key: str = "") -> str:
        """Raises Untransportable."""
        label = "result" if name == VALUE else name
        payload = write_value(value, self._new_writer(), label, notes=self.notes)
        key = key or os.urandom(16).hex()
        self.kept.append(KeptValue(key, label, type_name(value), payload, outline_of(value)))
        size = sum(len(piece.data) for piece in payload)
        self.descriptions[key] = (label, type_name(value), size, read_header(payload)["globals"])
        if has_identity(value):
            self.keys[id(value)] = key
        return key


class ReplyWriter:
    """Adds values and patches to a reply, or notes why they stay on the cluster."""

    def __init__(self, writer: Writer, kept_writer: KeptValueWriter, max_fetch: int) -> None:
        self.writer = writer
        self.notes: list[str] = []
        self._kept_writer = kept_writer
        self._max_fetch = max_fetch
        self._stand_ins: list[object] = []
        for key, kept in kept_writer.keys.items():
            self._send_as_handle(key, kept)

    def add(self, name: str, value: Any) -> None:
        if name in self._kept_writer.by_name:
            self._add_handle(name, self._kept_writer.by_name[name])
            return
        try:
            segment = parts.pickle_without_parts(self.writer, name, value)
            reason = self._reason_to_keep(segment, value)
            if not reason:
                self.writer.add(segment)
                label = "result" if name == VALUE else name
                self.notes += parts.describe(label, value, segment, "is None here")
                return
            key = self._kept_writer.by_name[name] = self._kept_writer.keep(name, value)
        except Untransportable as error:
            self._leave_behind(name, value, error)
            return
        self._send_as_handle(id(value), key)
        self._add_handle(name, key)
        self.notes.append(
            f"{describe(name)} {reason}, so it stays on the cluster as a Ref. "
            "Remote cells use it as it is, and .get() fetches it."
        )

    def _reason_to_keep(self, segment: Segment, value: Any) -> str:
        if self._max_fetch and (size := self.writer.size_of(segment)) > self._max_fetch:
            return f"({readable_size(size)}) is over max_fetch"
        if segment.handles and _is_built_from(value, segment.handles):
            return "is built on a kept value"
        return ""

    def _send_as_handle(self, identity: int, key: str) -> None:
        self.writer.known[identity] = ("kept", key)
        self.writer.handles.add(identity)

    def _add_handle(self, name: str, key: str) -> None:
        self._stand_ins.append(stand_in := object())
        self._send_as_handle(id(stand_in), key)
        self.writer.add(self.writer.pickle(name, stand_in))

    def _leave_behind(self, name: str, value: Any, error: Untransportable) -> None:
        self.notes.append(left_behind_note(name, error))
        if name == VALUE:
            self.writer.add(self.writer.pickle(name, LeftBehind(_as_shown(value)[:_MAX_REPR])))

    def add_patches(
        self, changes: InputChanges, nodes: Sequence[Any], name_of: Callable[[int], str]
    ) -> None:
        writes = [(None, n, changes.places.get(n, it)) for n, it in changes.blocks.items()]
        batches = [
            [(patch.stage, number, patch.change, patch.arguments) for patch in found]
            for number, found in changes.patches.items()
        ]
        if writes:
            self.writer.add(self.writer.pickle(PATCHES, writes))
        for batch, error in self._add_batches(batches) if batches else ():
            number = batch[0][1]
            notes = [
                f"The change to {name_of(number)} was left behind, since part of it "
                f"cannot travel: {error.reason}"
            ]
            if not parts.is_resource(target := nodes[number]):
                with suppress(Untransportable):
                    notes = self._add_without_parts(batch, target, name_of(number).strip("`"))
            self.notes += notes[: max(0, _MAX_NOTES - len(self.notes))]

    def _add_batches(self, batches: list[list[Any]]) -> list[tuple[list[Any], Untransportable]]:
        """Add all the objects' patches at once, or halve them. Returns the faulty ones."""
        name, half = self._patches_name(), len(batches) // 2
        try:
            self.writer.add(self.writer.pickle(name, [p for batch in batches for p in batch]))
        except Untransportable as error:
            if not half:
                return [(batches[0], error)]
            return self._add_batches(batches[:half]) + self._add_batches(batches[half:])
        return []

    def _add_without_parts(self, batch: list[Any], target: Any, label: str) -> list[str]:
        """Add one object's patches, so that what cannot travel stays as the notebook has it."""
        left = parts.pickle_without_parts(self.writer, "", batch).left
        attributes, keys = _holding(target, left)
        batch = [
            (stage, number, patches.keeping, (change, arguments, attributes, keys))
            for stage, number, change, arguments in batch
        ]
        segment = self.writer.add(self.writer.pickle(self._patches_name(), batch, left))
        direct = len(attributes) + len(keys) >= len(left)
        outcome = "is as the notebook had it" if direct else "is None here, or as it was"
        return parts.describe(label, target, segment, outcome)

    def _patches_name(self) -> str:
        return f"{PATCHES}{len(self.writer.segments)}"


def _holding(target: Any, left: Container[int]) -> tuple[list[str], list[Any]]:
    """The attributes and the keys whose values stay. Raises if a list's own items would."""
    layout = layout_of(type(target))
    if layout is None:
        return [], []
    attributes = [name for name, it in attributes_of(target, layout).items() if id(it) in left]
    if layout.base in MAPPINGS:
        return attributes, [key for key, it in dict.items(target) if id(it) in left]
    for item in items_of(target, layout.base):
        if id(item) in left:
            raise Untransportable(target, item, TypeError("cannot pickle"))
    return attributes, []


def left_behind_note(name: str, error: Untransportable) -> str:
    label = "result" if name == VALUE else name
    part = f"`{label}{error.path}` cannot travel: " if error.path else ""
    fix = "" if error.has_fix or name == VALUE else _FOR_LATER_CELLS
    return f"{describe(name)} was left behind: {part}{error.reason}{fix}"
