"""The gateway's side of the record: what it writes, and the recent part in memory.

It belongs to the gateway's event loop.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from ipyray_runtime.explain.history import History
from ipyray_runtime.log import logger
from ipyray_runtime.record.events import Event, ProbeFailed
from ipyray_runtime.record.facts import NoAnswer
from ipyray_runtime.record.files import EventFile

EVENTS_HELD = 3000
_REBUILD_AFTER = 500


class Recorder:
    def __init__(self, folder: Path) -> None:
        self.version = 0
        self._journals = {name: EventFile(folder, name) for name in ("events", "routine")}
        # It starts with what an earlier gateway of this cluster wrote.
        self._held = {name: deque(file, EVENTS_HELD) for name, file in self._journals.items()}
        self.samples = EventFile(folder, "samples")
        self._notes = EventFile(folder, "notes")
        self._noted: list[Event] = []
        self._notes_stamp = (0, 0)
        self._history: History | None = None
        self._failed_probes = LRUCache[tuple[str, str], bool](4096)
        self._tasks: set[asyncio.Task[Any]] = set()

    def add(self, event: Event, *, routine: bool = False) -> None:
        name = "routine" if routine else "events"
        self._journals[name].append(event)
        self._held[name].append(event)
        self.version += 1
        if self.version % _REBUILD_AFTER == 0:
            self._history = None  # so that it forgets what is no longer held
        elif self._history:
            self._history.add(event)

    def history(self) -> History:
        if (stamp := self._notes.stamp()) != self._notes_stamp:
            self._notes_stamp = stamp
            self._noted = list(self._notes)[-EVENTS_HELD:]
            self._history = None
            self.version += 1
        if self._history is None:
            self._history = History([*self._held["events"], *self._held["routine"], *self._noted])
        return self._history

    def probe_failed(self, probe: str, error: BaseException, node: str = "") -> None:
        """Recorded and logged once, however often the probe fails."""
        if not self._failed_probes.get((probe, node)):
            self._failed_probes[probe, node] = True
            unforeseen = None if isinstance(error, NoAnswer) else error
            logger.error("the probe of %s failed: %s", probe, error, exc_info=unforeseen)
            self.add(ProbeFailed(probe=probe, problem=str(error)[:300], node=node), routine=True)

    async def repeat(self, probe: str, step: Callable[[], Awaitable[None]]) -> None:
        """Runs a probe again a second after it has ended or failed, for ever."""
        while True:
            try:
                await step()
            except Exception as error:
                self.probe_failed(probe, error)
            await asyncio.sleep(1)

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
