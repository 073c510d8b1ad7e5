"""The gateway's side of the record: what it writes, and the recent part in memory.

It belongs to the gateway's event loop.
"""

import asyncio
from collections import deque
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from ipyray_runtime.explain.history import History
from ipyray_runtime.log import logger
from ipyray_runtime.record.events import Event, ProbeFailed, Sample
from ipyray_runtime.record.facts import NoAnswer
from ipyray_runtime.record.files import EventFile

EVENTS_HELD = 3000
_REBUILD_AFTER = 500


class Recorder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.version = 0
        self._journals = {name: EventFile(folder, name) for name in ("events", "routine")}
        self._held = {name: deque[Event](maxlen=EVENTS_HELD) for name in self._journals}
        self._samples = EventFile(folder, "samples")
        self._notes = EventFile(folder, "notes")
        self._noted: list[Event] = []
        self._notes_stamp = (0, 0)
        self._history: History | None = None
        self._failed_probes: set[tuple[str, str]] = set()
        self._tasks: set[asyncio.Task[Any]] = set()

    def load(self) -> None:
        """Takes up what an earlier gateway of this cluster wrote."""
        for name, journal in self._journals.items():
            self._held[name].extend(journal)

    def add(self, event: Event, *, routine: bool = False) -> None:
        name = "routine" if routine else "events"
        self._journals[name].append(event)
        self._held[name].append(event)
        self.version += 1
        if self.version % _REBUILD_AFTER == 0:
            self._history = None  # so that it forgets what is no longer held
        elif self._history:
            self._history.add(event)

    def add_sample(self, sample: Sample) -> None:
        self._samples.append(sample)

    def read_notes(self) -> None:
        if (stamp := self._notes.stamp()) != self._notes_stamp:
            self._notes_stamp = stamp
            self._noted = list(self._notes)[-EVENTS_HELD:]
            self._history = None
            self.version += 1

    def history(self) -> History:
        self.read_notes()
        if self._history is None:
            self._history = History([*self._held["events"], *self._held["routine"], *self._noted])
        return self._history

    def probe_failed(self, probe: str, problem: object, node: str = "") -> None:
        """Recorded once, however often the probe fails."""
        if (probe, node) not in self._failed_probes:
            self._failed_probes.add((probe, node))
            if isinstance(problem, Exception) and not isinstance(problem, NoAnswer):
                logger.error("the probe of %s failed", probe, exc_info=problem)
            self.add(ProbeFailed(probe=probe, problem=str(problem)[:300], node=node), routine=True)

    def spawn(self, probe: str, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        """Runs a probe in the background. If it fails, only its evidence is lost."""

        def finished(task: "asyncio.Task[Any]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.probe_failed(probe, error)

        task = asyncio.create_task(work, name=probe)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    async def settle(self, probes: tuple[str, ...]) -> None:
        """Gives evidence that is being gathered a moment to arrive."""
        if busy := [task for task in self._tasks if task.get_name() in probes]:
            await asyncio.wait(busy, timeout=3)
