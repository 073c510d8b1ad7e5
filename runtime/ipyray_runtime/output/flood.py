"""Flood control: a flood keeps its start and its end, and the rest is counted."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ipyray_runtime.protocol import gateway_pb2 as pb

STREAMS = (pb.Output.STDOUT, pb.Output.STDERR)

# Sizes are bytes of the saved notebook, whose JSON spends about this much on each line.
_LINE_OVERHEAD = 12
_SLOW_BYTES_PER_SECOND = 4_000
_SLOW_DISPLAYS_PER_SECOND = 2
_DISPLAY_BURST = 1_000
# A display uses up one of the burst, and one more for each so many bytes.
_BYTES_PER_DISPLAY = 100_000
# While a flood lasts, its latest lines are shown this often, as a sign of life.
_SAMPLE_SECONDS = 5.0
_SAMPLE_BYTES = 500
_SMALLEST_TAIL = 2_000


@dataclass(slots=True)
class Item:
    """Text of a stream, or the JSON content of a display message."""

    kind: pb.Output.Kind.ValueType
    text: str
    display_id: str = ""


def _size(text: str) -> int:
    return (len(text) if text.isascii() else 3 * len(text)) + _LINE_OVERHEAD * text.count("\n")


def _start_of(text: str, size: float) -> str:
    """The longest start within `size`, in whole lines where it holds a line."""
    if _size(text) <= size:
        return text
    start = text[: max(0, int(size))]
    while start and _size(start) > size:
        start = start[: int(len(start) * size / _size(start))]
    return start[: start.rfind("\n") + 1] or start


def _end_of(text: str, size: float) -> str:
    """The longest end within `size`, in whole lines where it holds a line."""
    end = text[max(0, len(text) - int(size)) :]
    while end and _size(end) > size:
        end = end[len(end) - int(len(end) * size / _size(end)) :]
    return end[end.find("\n", 0, _SAMPLE_BYTES) + 1 :] or end


@dataclass
class Flood:
    """Passes output on while it is little or slow. The caller serializes the calls."""

    _send: Callable[[Item], None]
    _head: int
    _first_tail: int
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        """Forget everything, as when the cell's output is cleared."""
        self.holding = False
        self._credit = float(self._head)
        self._display_credit = float(_DISPLAY_BURST)
        self._tail = self._first_tail
        self._refilled = self._sampled = self.clock()
        self._held: deque[tuple[Item, int]] = deque()
        self._held_size = self._recent_size = 0
        self._lost_lines = self._lost_characters = self._lost_displays = 0
        self._lost_mid_line = False
        self._open_line = 0  # characters sent since the last newline

    def add(self, item: Item, *, apart: bool = False) -> None:
        """Send or hold an item. Text that stands `apart` is not lost among other text."""
        self._refill()
        if item.kind == pb.Output.UPDATE_DISPLAY:
            self._update(item)
        elif item.kind in STREAMS and not apart:
            self._add_text(item)
        elif self._display_credit >= 1:
            self._display_credit -= 1 + len(item.text) / _BYTES_PER_DISPLAY
            self._release(max(self._credit, _SAMPLE_BYTES))
            self._pass(item)
        else:
            self._hold(item)

    def tick(self) -> None:
        """Called regularly while `holding`."""
        elapsed = self.clock() - self._sampled
        if not self.holding or elapsed < _SAMPLE_SECONDS:
            return
        if self._recent_size <= elapsed * _SLOW_BYTES_PER_SECOND:
            self.finish()
        else:
            self._release(_SAMPLE_BYTES)
        self._sampled, self._recent_size = self.clock(), 0

    def finish(self) -> None:
        """Send the end of the flood. Each flood's end is half as long as the last one's."""
        if self.holding:
            self._refill()
            self._release(self._tail)
            self._tail = max(self._tail // 2, _SMALLEST_TAIL)
            self.holding = False

    def _refill(self) -> None:
        now = self.clock()
        elapsed, self._refilled = now - self._refilled, now
        self._credit = min(self._head, self._credit + elapsed * _SLOW_BYTES_PER_SECOND)
        self._display_credit = min(
            _DISPLAY_BURST, self._display_credit + elapsed * _SLOW_DISPLAYS_PER_SECOND
        )

    def _add_text(self, item: Item) -> None:
        rest = item.text
        if not self.holding and (start := _start_of(rest, self._credit)):
            self._credit -= _size(start)
            self._pass(Item(item.kind, start))
            rest = rest[len(start) :]
        if rest and self._open_line and not self._held and not self._lost_characters:
            # A short line that has begun may end, so that each line is either shown or counted.
            ending = rest[: rest.find("\n") + 1 or None]
            if self._open_line + len(ending) <= _SAMPLE_BYTES:
                self._pass(Item(item.kind, ending))
                rest = rest[len(ending) :]
        if rest:
            self._hold(Item(item.kind, rest))

    def _update(self, update: Item) -> None:
        for held, _ in self._held:
            if held.display_id and held.display_id == update.display_id:
                held.text = update.text
        self._send(update)

    def _hold(self, item: Item) -> None:
        if not self.holding:
            self.holding, self._sampled, self._recent_size = True, self.clock(), 0
        # However large, the last few displays belong to the end.
        size = _size(item.text) if item.kind in STREAMS else min(len(item.text), 5_000) + 200
        self._held.append((item, size))
        self._held_size += size
        self._recent_size += size
        self._trim(self._tail)

    def _trim(self, limit: float) -> None:
        while self._held and self._held_size > limit:
            item, size = self._held.popleft()
            self._held_size -= size
            if item.kind not in STREAMS:
                self._lost_displays += 1
                continue
            end = _end_of(item.text, limit - self._held_size) if self._held_size < limit else ""
            self._lose(item, keep=end)

    def _lose(self, item: Item, keep: str) -> None:
        """Count the start of the oldest text, and go on holding its end."""
        lost = item.text[: len(item.text) - len(keep)]
        self._lost_lines += lost.count("\n")
        self._lost_characters += len(lost)
        self._lost_mid_line = not lost.endswith("\n")
        if keep:
            self._held.appendleft((Item(item.kind, keep), _size(keep)))
            self._held_size += _size(keep)

    def _lose_rest_of_line(self) -> None:
        texts = itertools.takewhile(lambda held: held[0].kind in STREAMS, self._held)
        if "\n" in "".join(item.text[:_SAMPLE_BYTES] for item, _ in texts)[:_SAMPLE_BYTES]:
            while self._lost_mid_line:
                item, size = self._held.popleft()
                self._held_size -= size
                self._lose(item, keep=item.text.partition("\n")[2])

    def _release(self, limit: float) -> None:
        self._trim(limit)
        if self._lost_mid_line:
            self._lose_rest_of_line()
        self._lost_mid_line = False
        lost = []
        if self._lost_lines:
            lost.append(_count(self._lost_lines, "line"))
        elif self._lost_characters:
            lost.append(_count(self._lost_characters, "character"))
        if self._lost_displays:
            lost.append(_count(self._lost_displays, "display"))
        self._lost_lines = self._lost_characters = self._lost_displays = 0
        if lost:
            fresh_line = "\n" if self._open_line else ""
            self._pass(
                Item(pb.Output.STDOUT, f"{fresh_line}... {' and '.join(lost)} omitted ...\n")
            )
        self._credit = max(0.0, self._credit - self._held_size)
        held, self._held, self._held_size = self._held, deque(), 0
        for item, _ in held:
            self._pass(item)

    def _pass(self, item: Item) -> None:
        _, newline, last = item.text.rpartition("\n")
        self._open_line = (
            0 if item.kind not in STREAMS else len(last) + (0 if newline else self._open_line)
        )
        self._send(item)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
