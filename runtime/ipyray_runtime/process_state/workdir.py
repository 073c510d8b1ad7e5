"""The directory in which cells run on hosts that ipyray started, and which outlasts them."""

import heapq
import itertools
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from ipyray_runtime import registry
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state import copying
from ipyray_runtime.process_state.files import SentFile
from ipyray_runtime.shipping import Piece

# Each cell looks for what it wrote, so a directory full of data must cost little.
_LOOKED_AT = 2000
_LOOKED_AT_IN_OLD_FOLDER = 200
# Linux dates files by a clock that is up to one tick behind.
_TICK_SECONDS = 0.01
_NAMED = 5


class Workdir(NamedTuple):
    """`path` on a host stands for the folder `base` of the notebook's machine.

    Without a path, it is a folder of ipyray's that stands for that whole disk, so that `..` and
    `%cd` mean there what they mean in the notebook.
    """

    path: str = ""
    base: str = "/"
    force: bool = False  # whether --files replaces what ipyray did not put there

    def relative(self, notebook_path: str) -> str:
        if not Path(notebook_path).is_relative_to(self.base):
            raise IpyrayError(
                f"`{os.path.relpath(notebook_path)}` would lie outside the --workdir, {self.path}"
            )
        return os.path.relpath(notebook_path, self.base)

    # The rest is for hosts.

    def root(self) -> Path:
        if not self.path:
            (own := registry.home() / "files").mkdir(mode=0o700, parents=True, exist_ok=True)
            return own.resolve()
        if not (given := Path.home() / Path(self.path).expanduser()).is_dir():
            raise IpyrayError(f"--workdir: {os.uname().nodename} has no directory {given}")
        return given.resolve()

    def local(self, notebook_path: str) -> Path:
        return self.root() / self.relative(notebook_path)

    def in_notebook(self, path: str) -> str:
        here, root = Path(path), self.root()
        return str(self.base / here.relative_to(root)) if here.is_relative_to(root) else path

    def fill(self, files: Sequence[SentFile], pieces: Sequence[Piece]) -> list[str]:
        """Writes what --files sent. Returns a note on those that were kept as they are."""
        if not files:
            return []
        destination, kept = copying.Destination(self.root(), force=self.force), {}
        for file, piece in zip(files, pieces, strict=True):
            digest = xxhash.xxh3_128_digest(piece.data)
            entry = copying.FileEntry(self.relative(file.path), len(piece.data), digest, file.mode)
            if (verdict := destination.write(entry, 0, piece.data)) not in ("", copying.SAME):
                kept[os.path.relpath(self.local(file.path))] = verdict
        return [f"--files: {note}" for note in kept_notes(kept, f"on {os.uname().nodename}")]


def listed(names: Sequence[str], most: int = _NAMED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"`{as_text(name)}`" for name in names[:most]) + more


def as_text(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="replace").decode()


def kept_notes(kept: dict[str, str], where: str) -> list[str]:
    """One for each reason."""
    return [
        f"Kept {listed([name for name in kept if kept[name] == why], 100)} {where}: {why}."
        + " --force replaces it." * (why == copying.FOREIGN)
        for why in dict.fromkeys(kept.values())
    ]


def moment() -> float:
    return time.time() - _TICK_SECONDS


def written_since(since: float, directory: str) -> list[str]:
    """Files below it, but for hidden ones. The folders that changed last are searched first."""
    found, left = [], _LOOKED_AT
    folders = [(-float("inf"), directory)]
    while folders and left > 0:
        age, folder = heapq.heappop(folders)
        most = left if -age >= since else min(left, _LOOKED_AT_IN_OLD_FOLDER)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in itertools.islice(entries, most):
                left -= 1
                if entry.name.startswith((".", "__pycache__")):
                    continue
                modified = entry.stat(follow_symlinks=False).st_mtime
                if entry.is_dir(follow_symlinks=False):
                    heapq.heappush(folders, (-modified, entry.path))
                elif since <= modified <= time.time() + 60:
                    found.append(entry.path)
    return sorted(found)
