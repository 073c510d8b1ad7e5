"""Loads the values that a Writer laid out."""

import collections
import io
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ipyray_runtime.errors import ErrorCode, IpyrayError, NotSerializable
from ipyray_runtime.shipping.context import READER, Receiver
from ipyray_runtime.shipping.lookup import forget_answers
from ipyray_runtime.shipping.memory import Block, Digests, Place, Region, Window
from ipyray_runtime.shipping.payload import Location, PayloadContents, Piece
from ipyray_runtime.shipping.recursion import guarded
from ipyray_runtime.shipping.types import functions, instances

VALUE = "__ipyray_value__"
PATCHES = "__ipyray_patches__"
EXTRA = "__ipyray_extra__"  # then a number, a space and a label

_DECODERS: dict[str, Callable[[memoryview], Any]] = {
    "pickle": pickle.loads,
    "bytes": bytes,
    "bytearray": bytearray,
    "str": lambda data: str(data, "utf-8", "surrogatepass"),
    "view": memoryview.toreadonly,
}


def describe(name: str) -> str:
    """How a message about a segment begins."""
    if name == VALUE:
        return "The result"
    if name.startswith(PATCHES):
        return "A change made in place"
    if name.startswith(EXTRA):
        return name.partition(" ")[2]
    return "An argument" if name.startswith("__ipyray") else f"`{name}`"


class LoadedObjects(NamedTuple):
    """What a reader loaded, by number. The blocks of sealed objects are left out."""

    label: str
    nodes: list[Any]
    blocks: list[Block | None]
    digests: Digests
    # The pieces that have become the memory of objects.
    pieces: list[Piece]


class _SegmentUnpickler(pickle.Unpickler):
    def __init__(self, reader: "Reader", locations: list[Location], places: list[Any]) -> None:
        super().__init__(io.BytesIO(reader.contents.view(locations[0])))
        self._reader = reader
        self._locations = locations
        self._places = places
        self._decoded: dict[int, Any] = {}

    def persistent_load(self, pid: Any) -> Any:
        reader = self._reader
        if type(pid) is int:
            return reader.input_nodes[pid]
        if type(pid) is str:
            return {READER.name: reader.receiver, "namespace": reader.receiver.namespace}.get(pid)
        match pid:
            case ("node", name, number):
                return reader.tables[name][number]
            case ("span", number):
                return reader.place(*self._places[number])
            case ("kept", key):
                return reader.find_kept(key)
            case ("value", value):
                return value
        kind, number = pid
        if number not in self._decoded:
            self._decoded[number] = self._decode(kind, self._locations[number])
        return self._decoded[number]

    def _decode(self, kind: str, location: Location) -> Any:
        contents = self._reader.contents
        data = contents.view(location)
        if kind == "buffer":
            return data if contents.claim(location) else bytearray(data)
        if kind == "view" and not isinstance(location, tuple):
            return memoryview(bytes(data))  # the original may be patched later
        return _DECODERS[kind](data)


@dataclass
class Reader:
    """Loads one graph, a segment at a time and in order."""

    _header: dict[str, Any]
    contents: PayloadContents
    receiver: Receiver
    find_kept: Callable[[str], Any]
    # What this process sent, when the graph is a reply.
    input_nodes: Sequence[Any] = ()
    input_regions: Sequence[Region] = ()
    keep_strides: bool = False

    def __post_init__(self) -> None:
        self.tables: dict[str, list[Any]] = {}
        self.blocks: list[Block | None] = [None] * len(self._header["regions"])
        self.digests = Digests()
        self._values: dict[str, Any] = {}
        self._input_blocks: dict[int, Block] = {}
        functions.register_sources(self._header["sources"])

    def load(self, count: int | None = None) -> dict[str, Any]:
        """The values of the first `count` segments, or of all, by name."""
        for name, locations, places in self._header["segments"][len(self.tables) : count]:
            try:
                self._load_segment(name, locations, places)
            except NotSerializable as error:
                if name not in self._header.get("optional", ()):
                    raise
                self.tables[name] = [None] * self._header["optional"][name]
                self.receiver.notes.append(f"{error}. The cell ran without it.")
        forget_answers()  # some classes were asked about while they were still empty
        return dict(self._values)

    def _load_segment(self, name: str, locations: list[Location], places: list[Any]) -> None:
        try:
            unpickler = _SegmentUnpickler(self, locations, places)
            filled = len(self.receiver.keyed)
            value = guarded(unpickler.load)
            instances.rehash(self.receiver.keyed[filled:])
            self.tables[name] = unpickler.load()
        except IpyrayError:
            raise
        except Exception as error:
            raise self._failure(name, error) from None
        self._values[name] = value

    def objects(self) -> LoadedObjects:
        pairs = zip(self.blocks, self._header["regions"], strict=True)
        return LoadedObjects(
            next(iter(self.tables), ""),
            [obj for table in self.tables.values() for obj in table],
            [None if private else block for block, (*_, private) in pairs],
            self.digests,
            list(self.contents.given.values()),
        )

    def place(self, kind: str, number: int, offset: int, strides: tuple[int, ...]) -> Place:
        if kind == "input":
            return Place(self._input_block(number), offset, strides)
        size, fields, locations, alone, private = self._header["regions"][number]
        windows = [Window(*window) for window in fields]
        packed = alone and bool(windows[0].shape) and (private or not self.keep_strides)
        if packed:
            size = windows[0].size
            windows = [Window(0, (), (), size)]
        block = self.blocks[number]
        if block is None:
            whole = windows == [(0, (), (), size)]
            data = [self.contents.view(location) for location in locations]
            adopt = whole and self.contents.claim(locations[0])
            block = self.blocks[number] = Block(size, windows, data, adopt)
            block.digests = [self.contents.digest(location) for location in locations]
            if adopt:
                self.digests.record(data[0], block.digests[0])
        return Place(block, 0, None) if packed else Place(block, offset, strides)

    def _input_block(self, number: int) -> Block:
        if number not in self._input_blocks:
            region = self.input_regions[number]
            if region.moved():
                raise ValueError("it views an array that has been resized in the notebook")
            block = Block(region.high - region.low, (), [region.memory()], adopt=True)
            owner = region.spans[0].owner
            if hasattr(owner, "data_ptr") and all(span.owner is owner for span in region.spans):
                block.storage = owner
            self._input_blocks[number] = block
        return self._input_blocks[number]

    def _failure(self, name: str, error: Exception) -> NotSerializable:
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, RecursionError):
            frames = traceback.walk_tb(error.__traceback__)
            calls = collections.Counter(frame.f_code.co_qualname for frame, _ in frames)
            owner, _, method = calls.most_common(1)[0][0].rpartition(".")
            reason = f"{owner}.{method} calls itself without end while the value is rebuilt."
            if method in ("__getattr__", "__getattribute__"):
                reason = instances.runaway_message(owner)
        elif tuple(self._header["python"]) != sys.version_info[:2]:
            reason += " (it was stored by Python {}.{})".format(*self._header["python"])
        message = f"{describe(name)} could not be loaded: {reason}"
        return NotSerializable(message)._with_code(ErrorCode.NOT_LOADED)
