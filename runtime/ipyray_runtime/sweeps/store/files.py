"""The files that trials send to their run's folder, in chunks, and that the loop serves."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.store.run_state import RunState
from ipyray_runtime.sweeps.store.runs import SweepRun, sync_folder
from ipyray_runtime.sweeps.trial_spec import CHUNK_BYTES, HIDDEN_FILES

NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_MOST_LISTED = 200
Write = Callable[[IO[bytes]], None]


def chunks(name: str, write: Write) -> Iterator[spb.SweepFile]:
    """What `write` writes, for `Files.put`. The loop answers each chunk but the last."""
    with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
        write(spool)
        size = spool.tell()
        spool.seek(0)
        for offset in range(0, size or 1, CHUNK_BYTES):
            last = offset + CHUNK_BYTES >= size
            yield spb.SweepFile(path=name, offset=offset, data=spool.read(CHUNK_BYTES), last=last)


class Files:
    def __init__(self, run: SweepRun, run_state: RunState) -> None:
        self._folder = run.files
        self._folder.mkdir(exist_ok=True)
        self.shared: list[str] = []  # those that many trials would otherwise each send
        wanted = {file for trial in run_state.trials for file in trial.files}
        for name in os.listdir(self._folder):  # noqa: PTH208
            # What a crash left between a file and the record that names it, or drops it.
            if name.startswith((".", "kept-", "checkpoint-")) and name not in wanted:
                self.discard([name])
            else:
                self._remember(name)

    def put(self, sender: int, body: bytes) -> bool:
        """Take a chunk; returns whether it was the last, and the file is now on disk."""
        chunk = spb.SweepFile.FromString(body)
        name = _checked(chunk.path)
        draft = self._folder / f".{sender}"
        with draft.open("r+b" if chunk.offset else "wb") as file:
            file.seek(chunk.offset)
            file.write(chunk.data)
            if not chunk.last:
                return False
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._folder / name)
        sync_folder(self._folder)
        self._remember(name)
        return True

    def get(self, name: str, offset: int) -> bytes:
        with suppress(FileNotFoundError), (self._folder / _checked(name)).open("rb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES)
        return b""

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)

    def _remember(self, name: str) -> None:
        is_shared = name in HIDDEN_FILES.values() or name.startswith("value-")
        if is_shared and name not in self.shared and len(self.shared) < _MOST_LISTED:
            self.shared.append(name)


def _checked(name: str) -> str:
    if not NAME.fullmatch(name):
        raise IpyrayError(f"{name!r} cannot name a file of a sweep")
    return name
