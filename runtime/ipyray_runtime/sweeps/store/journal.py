"""A run's journal: Optuna's format, one writer, and transactions.

Each commit appends Optuna's own lines and then one line with our records, which to Optuna only
sets an attribute of the study. That line seals the commit: the writer drops any of its lines
that a crash left unsealed, so the study and the run state always agree.
"""

import fcntl
import itertools
import json
import os
import time
from collections.abc import Iterator
from typing import Any

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.sweeps.store.run_state import Record, RunState
from ipyray_runtime.sweeps.store.runs import FORMAT_VERSION, SweepRun, sync_folder, write_manifest

Log = dict[str, Any]

_OURS = b'{"worker_id":"ipyray",'
_SEAL = _OURS + b'"op_code":3,"study_id":0,"system_attr":{"ipyray:commit":'
_LOCK_SECONDS = 8.0
_encode = json.JSONEncoder(separators=(",", ":")).encode


def lines_from(run: SweepRun, offset: int) -> Iterator[bytes]:
    """Whole lines only: the last one may be half written."""
    if run.journal.exists():
        with run.journal.open("rb") as file:
            file.seek(offset)
            yield from (line for line in file if line.endswith(b"\n"))


def parse(run: SweepRun, line: bytes) -> Log:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        raise IpyrayError(f"{run.journal} is damaged, at the line {line[:60]!r}") from None


class JournalReader:
    """Follows a journal that another process may be writing."""

    def __init__(self, run: SweepRun, *, history: bool = False) -> None:
        self.run = run
        self.run_state = RunState(run.manifest, history=history)
        self.sealed = 0
        self._history = history

    def catch_up(self) -> RunState:
        if self.sealed and self.run.journal.stat().st_size < self.sealed:
            self.run_state, self.sealed = RunState(self.run.manifest, history=self._history), 0
        offset = self.sealed
        for line in lines_from(self.run, offset):
            offset += len(line)
            if line.startswith(_SEAL):
                moment, records = parse(self.run, line)["system_attr"]["ipyray:commit"]
                for record in records:
                    self.run_state.apply(record)
                self.run_state.updated, self.sealed = moment, offset
        return self.run_state


class JournalWriter:
    """The one writer. A record counts at once in `run_state`, and on disk after `commit`."""

    def __init__(self, run: SweepRun) -> None:
        self.run = run
        self._lock = _lock(run)
        try:
            if run.version < FORMAT_VERSION:  # An older release would misread what follows.
                write_manifest(run.folder, run.manifest)
            reader = JournalReader(run)
            self.run_state = reader.catch_up()
            self._size = reader.sealed
            # Another program, such as optuna-dashboard, may have added lines of its own.
            for line in lines_from(run, self._size):
                if line.startswith(_OURS):
                    break
                self._size += len(line)
            self._file = os.open(run.journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        except BaseException:
            os.close(self._lock)
            raise
        os.ftruncate(self._file, self._size)
        if not self._size:
            sync_folder(run.folder)
        self._lines: list[str] = []
        self._records: list[str] = []
        self.changed: set[int] = set()  # trials, until whoever publishes them clears it

    def logs(self) -> Iterator[Log]:
        """Optuna's part of what is on disk, and of what is about to be."""
        lines = itertools.chain(lines_from(self.run, 0), [line.encode() for line in self._lines])
        return (parse(self.run, line) for line in lines if not line.startswith(_SEAL))

    def log(self, log: Log) -> None:
        self._lines.append(_encode({"worker_id": None, **log} | {"worker_id": "ipyray"}))

    def note(self, *record: Any) -> None:
        listed: Record = list(record)
        self._records.append(_encode(listed))
        self.run_state.apply(listed)
        if listed[0] in ("trial", "report", "rewind"):
            self.changed.add(listed[1])
        elif listed[0] == "config":
            self.changed.update(trial.number for trial in self.run_state.trials_of(listed[1]))

    def commit(self) -> None:
        """After an OSError the state is ahead of the disk, and the writer can only be closed."""
        if not (self._lines or self._records):
            return
        self.run_state.updated = time.time()
        seal = f"{_SEAL.decode()}[{self.run_state.updated!r},[{','.join(self._records)}]]}}}}\n"
        data = memoryview("\n".join([*self._lines, seal]).encode())
        self._lines, self._records = [], []
        before = os.fstat(self._file).st_size
        try:
            while data:
                data = data[os.write(self._file, data) :]
            os.fsync(self._file)
        except OSError:
            os.ftruncate(self._file, before)
            raise

    def close(self) -> None:
        os.close(self._file)
        os.close(self._lock)


def _lock(run: SweepRun) -> int:
    """Waits a little, for a reader's glance or for the loop of a gateway that has just died."""
    descriptor = os.open(run.lock, os.O_RDWR | os.O_CREAT, 0o644)
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            time.sleep(0.01)
    os.close(descriptor)
    raise IpyrayError(
        f"sweep `{run.manifest.name}` is running on another cluster: pause it there first"
    )
