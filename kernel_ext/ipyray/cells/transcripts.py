"""What background jobs have shown, for a page that was reloaded and no longer hears their cells.

labextension/src/lab/backgroundJobs.ts is the other half.
"""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

TRANSCRIPTS_KEPT = 50
BYTES_KEPT = 2_000_000
CATCH_UP = "application/vnd.ipyray.catch-up+json"
_BYTES_PER_MESSAGE = 200
_OMITTED = {"name": "stdout", "text": "... earlier output omitted ...\n"}

# A message's type, content and metadata.
Publish = Callable[[str, dict[str, Any], dict[str, Any]], None]

_kept: OrderedDict[str, "Transcript"] = OrderedDict()
# Held while a message is sent, so that a page's catch-up joins on to what comes live.
_lock = threading.Lock()


class _Message(NamedTuple):
    number: int
    kind: str
    content: dict[str, Any]
    size: int


class Transcript:
    """Numbers one job's messages. Its status line holds the last number, and is saved with it."""

    def __init__(self, job: str, cell: str, execution_count: int, publish: Publish) -> None:
        self.cell = cell
        self.ended = False
        self._job, self._execution_count, self._publish = job, execution_count, publish
        self._messages: OrderedDict[int | str, _Message] = OrderedDict()
        self._count = self._dropped = self._size = 0
        with _lock:
            _kept[job] = self
            if len(_kept) > TRANSCRIPTS_KEPT:
                del _kept[max(_kept, key=lambda key: _kept[key].ended)]

    def send(self, kind: str, content: dict[str, Any]) -> None:
        with _lock:
            self._count += 1
            # A display's id is not saved with a notebook, and its metadata is.
            if display := content.get("transient", {}).get("display_id"):
                content["metadata"]["ipyray_display"] = display
                if "ipyray_status" in content["metadata"]:
                    shown = {"job": self._job, "number": self._count, "ended": self.ended}
                    content["metadata"]["ipyray_shown"] = shown
            current = _kept.get(self._job) is self
            if current:
                self._record(kind, content, display if kind == "update_display_data" else None)
            self._publish(kind, content, {"ipyray_job": self._job} if current else {})

    def since(self, number: int) -> dict[str, Any]:
        missed = [(one.kind, one.content) for one in self._messages.values() if one.number > number]
        return {
            "job": self._job,
            "cell": self.cell,
            "count": self._execution_count,
            "messages": [("stream", _OMITTED)] * (self._dropped > number) + missed,
        }

    def _record(self, kind: str, content: dict[str, Any], updates: str | None) -> None:
        if kind == "clear_output":
            self._messages.clear()
            self._dropped = self._size = 0
        key = updates or self._count
        if replaced := self._messages.pop(key, None):
            self._size -= replaced.size
        size = len(json.dumps(content)) + _BYTES_PER_MESSAGE
        self._messages[key] = _Message(self._count, kind, content, size)
        self._size += size
        while self._size > BYTES_KEPT:
            _, oldest = self._messages.popitem(last=False)
            self._dropped, self._size = oldest.number, self._size - oldest.size


def forget(cell: str) -> None:
    """The cell runs again, so its outputs are no longer those of its earlier jobs."""
    with _lock:
        for job in [job for job, transcript in _kept.items() if transcript.cell == cell]:
            del _kept[job]


def catch_up(shown: dict[str, int]) -> None:
    """A page calls this with the last number that it has of each job."""
    from IPython.display import display

    with _lock:
        # An ended job that the page does not have was cleared, or never saved.
        wanted = {job: one for job, one in _kept.items() if job in shown or not one.ended}
        jobs = [one.since(shown.get(job, 0)) for job, one in wanted.items()]
        display({CATCH_UP: {"jobs": jobs}}, raw=True)
