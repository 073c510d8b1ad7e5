"""Following a job: showing its output and status, and collecting its endings."""

import contextlib
import contextvars
import time
from collections.abc import Callable, Iterator
from typing import Self

from ipyray import session
from ipyray.cells import written_files
from ipyray.cells.link_status import LinkStatus, as_clock
from ipyray.cells.output import CellOutput
from ipyray.session import kept_values, lifetime
from ipyray_runtime.protocol import PROMPT
from ipyray_runtime.protocol import gateway_pb2 as pb

_larger = contextvars.ContextVar[Callable[[int], None] | None]("larger", default=None)


@contextlib.contextmanager
def part_of_a_larger_transfer(show: Callable[[int], None]) -> Iterator[None]:
    """Meanwhile a transfer has no status line, and tells `show` its bytes so far."""
    token = _larger.set(show)
    try:
        yield
    finally:
        _larger.reset(token)


class Transfer:
    """The status line of an upload or a download."""

    def __init__(self, output: CellOutput, verb: str) -> None:
        self._link, self._verb = LinkStatus(output), verb
        self._scope = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._scope.enter_context(self._link.shown())
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.close()

    def __call__(self, label: str, done: int, total: int) -> None:
        if show := _larger.get():
            show(done)
        else:
            self._link.show_transfer(f"{self._verb} `{label}`", done, total)


class Progress:
    """One thread feeds it. Others read it once `finished` is set."""

    def __init__(self, spec: pb.JobSpec, output: CellOutput, items: int | None = None) -> None:
        self.job, self.actor = spec.id, spec.on.name
        self.output = output
        self.link = LinkStatus(output)
        self.items = items  # None unless the job is a map
        self.endings: dict[int, pb.Ending] = {}
        self.labels: list[str] = []
        self.finished: pb.Finished | None = None
        self.started = False
        self.interrupted = False
        self.questions: list[pb.Message] = []  # for whoever waits
        self.failed: set[int] = set()
        self._cancelled: set[int] = set()
        self.doing = "queued"
        self._waiting = True
        self._notices: set[str] = set()
        self._nodes: dict[int, str] = {}
        self._written: dict[str, str] = {}
        self._began = time.monotonic()
        self._status_after = session.current().settings.status_after

    def take(self, batch: pb.Batch) -> None:
        if batch.labels:
            self.labels = list(batch.labels)
        for event in batch.events:
            match event.WhichOneof("what"):
                case "output":
                    self.output.show(event.output, self.label(event.part))
                case "notice" if event.notice not in self._notices:  # each part may give it
                    self._notices.add(event.notice)
                    self.output.note(event.notice)
                case "message" if event.message.topic == PROMPT:
                    self.questions.append(event.message)
                case "waiting":
                    self.doing, self._waiting = event.waiting, True
                case "started":
                    self.started, self._waiting = True, False
                    self._nodes[event.part] = event.started.node_name
                    self.doing = f"running on {event.started.node_name}"
                case "ending":
                    self._take_ending(event.part, event.ending)
                case "finished":
                    if note := written_files.note(self._written):
                        self.output.note(note)
                    self.finished = event.finished

    def _take_ending(self, part: int, ending: pb.Ending) -> None:
        self.endings[part] = ending
        node = self._nodes.get(part, "") if self.items is None else ""
        self._written |= dict.fromkeys(ending.written, node)
        kept_values.note_outlines(ending.kept)
        lifetime.note_references(self.job, ending)
        if ending.kind in (pb.Ending.RAISED, pb.Ending.FAULT):
            self.failed.add(part)
        if ending.kind == pb.Ending.CANCELLED:
            self._cancelled.add(part)

    @property
    def not_cancelled(self) -> int:
        return len(self.endings) - len(self._cancelled)

    def label(self, part: int) -> str:
        return self.labels[part] if part < len(self.labels) else ""

    def show_status(self, output: CellOutput, prefix: str = "") -> None:
        seconds = time.monotonic() - self._began
        if self.link.outage:
            output.status(f"{prefix}{self.link.outage}")
        elif self.items:
            ended = self.not_cancelled
            cancelled = self.finished and self.finished.cancelled
            count = f"cancelled, {ended} of " if cancelled else f"{ended}/"
            failed = f", {len(self.failed)} failed" if self.failed else ""
            doing = f", {self.doing}" if self._waiting and not self.finished else ""
            text = f"{prefix}{count}{self.items} items{failed}{doing} ({as_clock(seconds)})"
            output.status(text, ended / self.items)
        elif prefix or seconds >= self._status_after:
            text = f"{prefix}{self.doing} ({as_clock(seconds)})"
            output.status(text, can_wait=not self._waiting)
