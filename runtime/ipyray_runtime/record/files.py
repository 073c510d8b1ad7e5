"""The record on disk: journals of JSON lines, each bounded to two files of a fixed size.

No writer holds a lock while it appends, so a frozen or killed process cannot block another.
The gateway writes "events", "routine" and "samples", kept apart so that a busy day cannot push a
death out of the record. The supervisor and clients write "notes".
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ipyray_runtime.record.events import KINDS, Event, Frame, Holder, Process, Subject
from ipyray_runtime.record.probe_log import may_fail
from ipyray_runtime.record.redaction import redact_all

FORMAT = 1
FILE_BYTES = 2 * 2**20
JOURNALS = ("events", "routine", "notes", "samples")

# Earlier versions wrote a job's outcome in words, and called the supervisor "keeper".
_OLD_NAMES = {"finished": "done", "was cancelled": "cancelled", "keeper": "supervisor"}
_READERS: dict[str, Callable[[Any], Any]] = {
    "subject": lambda row: row and Subject(*row),
    "maker": lambda row: row and Subject(*row),
    "stack": lambda rows: tuple(Frame(*row) for row in rows),
    "others": lambda rows: tuple(Process(*row) for row in rows),
    "largest": lambda rows: tuple(Process(*row) for row in rows),
    "holders": lambda rows: tuple(Holder(Subject(*row[0]), *row[1:]) for row in rows),
    "log": tuple,
    "output": tuple,
    "outcome": lambda outcome: _OLD_NAMES.get(outcome, outcome),
    "processes": lambda states: {_OLD_NAMES.get(role, role): states[role] for role in states},
}


def to_dict(event: Event) -> dict[str, Any]:
    return {"format": FORMAT, "kind": type(event).__name__, **redact_all(vars(event))}


def from_dict(stored: dict[str, Any]) -> Event | None:
    """None for what this version cannot read. Fields that it does not know are ignored."""
    with may_fail("reading an event", KeyError, TypeError, IndexError):
        if stored["format"] == FORMAT:
            kind = KINDS[stored["kind"]]
            known = kind.__dataclass_fields__.keys() & stored.keys()
            return kind(**{key: _READERS.get(key, lambda same: same)(stored[key]) for key in known})
    return None


def _line(event: Event) -> bytes:
    # The newline comes first, so a line that a crash cut short spoils no other.
    return b"\n" + json.dumps(to_dict(event), separators=(",", ":")).encode()


class EventFile:
    def __init__(self, folder: Path, name: str, file_bytes: int = FILE_BYTES) -> None:
        self._file = folder / f"{name}.jsonl"
        self._older = folder / f"{name}.older.jsonl"
        self._file_bytes = file_bytes

    def append(self, event: Event) -> None:
        """Never raises: a full disk costs the record, not the work."""
        with may_fail("writing the record", OSError):
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, _line(event))
                written = os.fstat(descriptor)
            finally:
                os.close(descriptor)
            # If the name leads elsewhere by now, another writer has just done this.
            if written.st_size > self._file_bytes and self._file.stat().st_ino == written.st_ino:
                self._file.replace(self._older)

    def replace(self, events: Iterable[Event]) -> None:
        """For the copy of a record that is kept on another machine."""
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._file.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_bytes(b"".join(map(_line, events)))
        draft.replace(self._file)

    def stamp(self) -> tuple[int, int]:
        """Changes whenever the journal does."""
        with may_fail("reading the record", OSError):
            if self._file.exists():
                status = self._file.stat()
                return status.st_ino, status.st_size
        return 0, 0

    def __iter__(self) -> Iterator[Event]:
        for file in (self._older, self._file):
            with may_fail("reading the record", OSError):
                for line in file.read_bytes().splitlines() if file.exists() else ():
                    with may_fail("reading an event", ValueError):
                        if line and (event := from_dict(json.loads(line))):
                            yield event


def read_record(folder: Path) -> list[Event]:
    events = [event for name in JOURNALS for event in EventFile(folder, name)]
    return sorted(events, key=lambda event: event.time)
