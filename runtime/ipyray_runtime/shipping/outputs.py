"""Writes a reply: the value, the variables and the patches, leaving behind what cannot travel."""

import gc
import os
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import INLINE_BYTES
from ipyray_runtime.shipping.changes.tracker import InputChanges
from ipyray_runtime.shipping.paths import Untransportable, reachable, type_name
from ipyray_runtime.shipping.payload import Payload, read_header, readable_size
from ipyray_runtime.shipping.reader import PATCHES, VALUE, describe
from ipyray_runtime.shipping.reducing import ATOMS
from ipyray_runtime.shipping.types.instances import layout_of
from ipyray_runtime.shipping.values import write_value
from ipyray_runtime.shipping.writer import Segment, Writer

_MAX_REPR = 100_000
_MAX_NOTES = 20


@dataclass(frozen=True)
class KeptValue:
    """A value that stays on the cluster. `loads` reads its payload."""

    key: str
    name: str
    type_name: str
    payload: Payload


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
        self._new_writer = new_writer

    def keep(self, name: str, value: Any, key: str = "") -> str:
        """Raises Untransportable."""
        label = "result" if name == VALUE else name
        payload = write_value(value, self._new_writer(), label)
        key = key or os.urandom(16).hex()
        self.kept.append(KeptValue(key, label, type_name(value), payload))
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
            segment = self.writer.pickle(name, value)
            reason = self._reason_to_keep(segment, value)
            if not reason:
                self.writer.add(segment)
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

    def add_patches(self, changes: InputChanges, name_of: Callable[[int], str]) -> None:
        writes = [(None, number, windows) for number, windows in changes.blocks.items()]
        batches = [
            [(patch.stage, number, patch.change, patch.arguments) for patch in patches]
            for number, patches in changes.patches.items()
        ]
        if writes:
            self.writer.add(self.writer.pickle(PATCHES, writes))
        if batches:
            self._add_batches(batches, name_of)

    def _add_batches(self, batches: list[list[Any]], name_of: Callable[[int], str]) -> None:
        """Add all the objects' patches at once, or halve them until the faulty ones are alone."""
        name = f"{PATCHES}{len(self.writer.segments)}"
        try:
            self.writer.add(self.writer.pickle(name, [p for batch in batches for p in batch]))
        except Untransportable as error:
            if len(batches) > 1:
                self._add_batches(batches[: len(batches) // 2], name_of)
                self._add_batches(batches[len(batches) // 2 :], name_of)
            elif len(self.notes) < _MAX_NOTES:
                self.notes.append(
                    f"The change to {name_of(batches[0][0][1])} was left behind, since part of it "
                    f"cannot travel: {error.reason}"
                )


def left_behind_note(name: str, error: Untransportable) -> str:
    label = "result" if name == VALUE else name
    part = f"`{label}{error.path}` cannot travel: " if error.path else ""
    return f"{describe(name)} was left behind: {part}{error.reason}"
