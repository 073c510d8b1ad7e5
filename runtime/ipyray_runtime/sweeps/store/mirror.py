"""Copies a run's folder from a gateway that does not share the notebook's IPYRAY_HOME."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from filelock import FileLock
from google.protobuf.message import Message

from ipyray_runtime.client.gateway import Reply
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.store import runs
from ipyray_runtime.sweeps.store.files import NAME
from ipyray_runtime.sweeps.store.runs import SweepRun
from ipyray_runtime.sweeps.trial_spec import CHUNK_BYTES

_JOURNAL = "journal.log"
_TOP = ("opened", "run.json", _JOURNAL)
_CHUNK_SECONDS = 60.0
# So much of the copy's end is read again, to be sure that the original still has it.
_OVERLAP = 256


class RunReader(Protocol):
    """A gateway's client, or a program on its host."""

    def call(
        self, method: str, request: Message, reply: type[Reply], timeout: float = ...
    ) -> Reply: ...


def listing(run: SweepRun, trial: int | None = None) -> spb.SweepFiles:
    """The journal's size is taken first, so every file that it names is listed or since dropped.

    With `trial`, it lists that one's own folder instead.
    """
    answer = spb.SweepFiles(notebook=run.manifest.notebook)

    def add(path: str) -> None:
        with suppress(FileNotFoundError):
            found = (run.folder / path).stat()
            answer.files.add(path=path, size=found.st_size, modified=found.st_mtime_ns)

    if trial is not None:
        for file in run.directory_of(trial).rglob("*"):
            if file.is_file() and not file.is_symlink():
                add(str(file.relative_to(run.folder)))
        return answer
    for path in _TOP:
        add(path)
    for file in run.files.iterdir():
        if NAME.fullmatch(file.name):
            add(f"files/{file.name}")
    return answer


def read(run: SweepRun, wanted: spb.SweepFile) -> spb.SweepFile:
    with suppress(FileNotFoundError), _within(run.folder, wanted.path).open("rb") as file:
        file.seek(wanted.offset)
        return spb.SweepFile(data=file.read(min(CHUNK_BYTES, wanted.size or CHUNK_BYTES)))
    return spb.SweepFile()


def pull(client: RunReader, home: Path, run_id: str) -> tuple[SweepRun, bool]:
    """Bring the copy up to date. Returns it, and whether the original has a loop."""
    found = client.call("Sweeps/List", spb.SweepQuery(run=run_id), spb.SweepFiles)
    folder = runs.folder_of(home, found.notebook, run_id)
    (home / "sweeps").mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "files").mkdir(parents=True, exist_ok=True)
    # Its existence also marks the folder as a copy. Its holder's every call has a deadline.
    with FileLock(folder / "mirror.lock"):
        (folder / "mirror").touch()
        # The journal goes last, so that it names no file that has yet to come.
        for file in sorted(found.files, key=lambda file: file.path == _JOURNAL):
            file.run = run_id
            path = _within(folder, file.path)
            if file.path == _JOURNAL:
                _extend(client, file, path)
            elif not _is_current(path, file):
                _copy(client, file, path)
        listed = {file.path for file in found.files}
        for path in (folder / "files").iterdir():
            if f"files/{path.name}" not in listed:
                path.unlink()
    return SweepRun(folder), found.live


def pull_directory(client: RunReader, copy: SweepRun, trial: int) -> None:
    """A trial's own folder may be large, so it is copied only on request."""
    query = spb.SweepQuery(run=copy.manifest.id, trial=trial)
    for file in client.call("Sweeps/List", query, spb.SweepFiles).files:
        file.run, path = query.run, _within(copy.folder, file.path)
        if not _is_current(path, file):
            path.parent.mkdir(parents=True, exist_ok=True)
            _copy(client, file, path)


def _within(folder: Path, path: str) -> Path:
    if (folder / path).resolve().is_relative_to(folder.resolve() / "trials"):
        return folder / path
    if path not in _TOP and not (path.startswith("files/") and NAME.fullmatch(path[6:])):
        raise IpyrayError(f"{path!r} is not a file of a sweep")
    return folder / path


def _is_current(path: Path, file: spb.SweepFile) -> bool:
    # Whole seconds, as not every file system keeps more.
    wanted = file.size, file.modified // 10**9
    return path.exists() and (path.stat().st_size, int(path.stat().st_mtime)) == wanted


def _chunks(client: RunReader, file: spb.SweepFile, offset: int) -> Iterator[bytes]:
    while offset < file.size:
        wanted = spb.SweepFile(run=file.run, path=file.path, offset=offset, size=file.size - offset)
        data = client.call("Sweeps/Read", wanted, spb.SweepFile, _CHUNK_SECONDS).data
        if not data:
            raise FileNotFoundError(file.path)
        offset += len(data)
        yield data


def _copy(client: RunReader, file: spb.SweepFile, path: Path) -> None:
    with suppress(FileNotFoundError):  # A better trial has displaced it meanwhile.
        runs.write_atomically(path, _chunks(client, file, 0))
        os.utime(path, ns=(file.modified, file.modified))


def _extend(client: RunReader, file: spb.SweepFile, path: Path) -> None:
    with path.open("a+b") as copy, suppress(FileNotFoundError):
        start = copy.seek(max(0, copy.tell() - _OVERLAP))
        known = copy.read()
        chunks = _chunks(client, file, start)
        first = next(chunks, b"")
        if first.startswith(known):
            copy.write(first[len(known) :])
            copy.writelines(chunks)
        else:  # The original's writer has dropped a commit that a crash left unsealed.
            runs.write_atomically(path, _chunks(client, file, 0))
