"""Raw memory behind arrays and tensors: which of it is shared, and how it is rebuilt.

Arrays whose bytes overlap form one *region*, which the receiver rebuilds as one *block* with the
same offsets and strides. Only the region's *windows*, the bytes that some array can see, travel.
"""

import bisect
import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any, NamedTuple

from ipyray_runtime.shipping.payload import digest_of

# Up to this size a received array is copied into memory of its own, so that it can be resized.
_OWNED_BYTES = 1024**2
_DEVICE_ALIGNMENT = 256


class Window(NamedTuple):
    """Strided bytes, at an offset in a region. A plain range has no shape."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.itemsize


class Span:
    """The memory that one array or tensor sees. `owner` keeps it allocated."""

    __slots__ = ("dense", "for_device", "high", "low", "owner", "private", "window", "writable")

    def __init__(
        self, window: Window, owner: Any, *, writable: bool, private: bool, for_device: bool = False
    ) -> None:
        self.for_device = for_device
        self.window = window
        self.owner = owner
        self.writable = writable
        self.private = private
        self.low = window.offset
        self.high = window.offset + window.itemsize
        for length, stride in zip(window.shape, window.strides, strict=True):
            if stride < 0:
                self.low += (length - 1) * stride
            else:
                self.high += (length - 1) * stride
        self.dense = self.high - self.low <= window.size


def raw(address: int, size: int, owner: Any) -> memoryview:
    """A writable view of memory by its address, which keeps `owner` alive."""
    memory: Any = (ctypes.c_ubyte * size).from_address(address)
    memory.owner = owner
    return memoryview(memory).cast("B")


def address_of(memory: Any) -> int:
    """Where a writable, non-empty buffer starts."""
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def extent(owner: Any) -> tuple[int, int]:
    """The address and size of an array's or a torch storage's memory, as it is now."""
    if hasattr(type(owner), "data_ptr"):
        return owner.data_ptr(), owner.nbytes()
    return owner.__array_interface__["data"][0], owner.nbytes


def _strided(memory: memoryview, window: Window) -> Any:
    import numpy

    size = window.itemsize
    dtype = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return numpy.ndarray(window.shape, dtype, memory, window.offset, window.strides)


def gather(memory: memoryview, window: Window) -> memoryview:
    if not window.shape:
        return memory[window.offset : window.offset + window.itemsize]
    return memoryview(_strided(memory, window).copy().reshape(-1).view("u1"))


def scatter(memory: memoryview, window: Window, data: memoryview) -> None:
    if not window.shape:
        memory[window.offset : window.offset + window.itemsize] = data
        return
    import numpy

    target = _strided(memory, window)
    target[...] = numpy.frombuffer(data, target.dtype).reshape(window.shape)


@dataclass
class Region:
    """Overlapping spans on the sending side."""

    low: int
    high: int
    spans: list[Span]
    windows: list[Window] = field(default_factory=list)
    extents: list[tuple[int, int]] = field(default_factory=list)

    def memory(self) -> memoryview:
        return raw(self.low, self.high - self.low, self.spans)

    def moved(self) -> bool:
        """Whether an owner was resized since the region was planned, which frees its memory."""
        return self.extents != [extent(span.owner) for span in self.spans]


def plan_regions(spans: Iterable[Span]) -> list[Region]:
    regions: list[Region] = []
    private = []
    # All that lies in one storage of a device is one region, and no array is part of it.
    for_device: dict[int, Region] = {}
    for span in sorted(spans, key=lambda span: span.low):
        if span.private:
            private.append(Region(span.low, span.high, [span]))
        elif span.for_device:
            low = span.low - (span.low - span.owner.data_ptr()) % _DEVICE_ALIGNMENT
            region = for_device.setdefault(id(span.owner), Region(low, span.high, []))
            region.spans.append(span)
            region.high = max(region.high, span.high)
        elif regions and span.low < regions[-1].high:
            regions[-1].spans.append(span)
            regions[-1].high = max(regions[-1].high, span.high)
        else:
            regions.append(Region(span.low, span.high, [span]))
    regions = sorted([*regions, *for_device.values()], key=lambda region: region.low) + private
    for region in regions:
        region.windows = _windows(region)
        region.extents = [extent(span.owner) for span in region.spans]
    return regions


def _windows(region: Region) -> list[Window]:
    ranges: list[list[int]] = []
    for span in region.spans:
        if span.dense and ranges and span.low <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], span.high)
        elif span.dense:
            ranges.append([span.low, span.high])
    windows = dict.fromkeys(Window(low - region.low, (), (), high - low) for low, high in ranges)
    for span in region.spans:
        if span.dense:
            continue
        before = bisect.bisect_right(ranges, span.low, key=lambda bounds: bounds[0])
        if not before or ranges[before - 1][1] < span.high:
            windows[span.window._replace(offset=span.window.offset - region.low)] = None
    return list(windows)


@dataclass(eq=False, repr=False)
class Block:
    """A region on the receiving side. The first array that needs it chooses who owns it."""

    size: int
    windows: Sequence[Window]
    _contents: Sequence[memoryview]
    adopt: InitVar[bool]  # whether the one window's contents become the block's memory
    digests: list[bytes] = field(default_factory=list)
    storage: Any = None  # torch's handle on this memory, once a tensor uses it
    _owner: Any = None

    def __post_init__(self, adopt: bool) -> None:
        self._memory = self._contents[0] if adopt else None
        self.address = address_of(self._contents[0]) if adopt else 0

    @property
    def built(self) -> bool:
        return self._memory is not None

    def own(self, allocate: Callable[[], Any]) -> Any:
        """Move a small block into the array or storage that `allocate` makes, if it still can."""
        if self.built or self.size > _OWNED_BYTES:
            return None
        self._owner = allocate()
        self._fill(raw(extent(self._owner)[0], self.size, self._owner))
        return self._owner

    def memory(self) -> memoryview:
        if self._memory is None:
            import numpy

            # Pages that no window touches are never committed.
            return self._fill(numpy.zeros(self.size, "u1").data)
        return self._memory

    def moved(self) -> bool:
        return self._owner is not None and extent(self._owner) != (self.address, self.size)

    def _fill(self, memory: memoryview) -> memoryview:
        for window, data in zip(self.windows, self._contents, strict=True):
            scatter(memory, window, data)
        self._memory, self._contents = memory, ()
        self.address = address_of(memory)
        return memory


class Place(NamedTuple):
    """Where a received array lies. `strides` is None if its items were packed in C order."""

    block: Block
    offset: int
    strides: tuple[int, ...] | None


class BlockIndex:
    """Finds the received block that holds an address."""

    def __init__(self, blocks: Sequence[Block | None]) -> None:
        live = [(b.address, n, b) for n, b in enumerate(blocks) if b and b.built and not b.moved()]
        self._blocks = sorted(live, key=lambda entry: entry[0])

    def find(self, low: int, high: int) -> tuple[int, Block] | None:
        before = bisect.bisect_right(self._blocks, low, key=lambda entry: entry[0])
        if not before:
            return None
        address, number, block = self._blocks[before - 1]
        return (number, block) if high <= address + block.size else None


class Digests(dict[tuple[int, int], tuple[bytes, memoryview]]):
    """Digests of large buffers at one moment, by address and size: none is hashed twice."""

    def record(self, data: memoryview, digest: bytes) -> None:
        if digest and not data.readonly:
            # Holding the buffer keeps its address from being used again.
            self[address_of(data), len(data)] = (digest, data)

    def known(self, data: memoryview) -> bytes:
        if not self or data.readonly or not data:
            return b""
        return self.get((address_of(data), len(data)), (b"",))[0]

    def of(self, data: memoryview) -> bytes:
        if len(data) < _OWNED_BYTES:
            return digest_of(data)
        digest = self.known(data) or digest_of(data)
        self.record(data, digest)
        return digest
