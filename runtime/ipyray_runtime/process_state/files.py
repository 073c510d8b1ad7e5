"""The working directory, and the files that are sent to a worker that cannot see it."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import suppress
from ipyray_runtime.process_state.pieces import digest_of
from ipyray_runtime.scratch import scratch_directory
from ipyray_runtime.shipping import Piece

MAX_FILES = 10_000
MAX_BYTES = 2 << 30


class SentFile(NamedTuple):
    path: str  # absolute, on the notebook's machine
    mode: int


def _matches(pattern: str) -> Iterator[Path]:
    if Path(pattern).expanduser().is_absolute() and not Path(pattern).is_relative_to(Path.cwd()):
        raise IpyrayError(
            f"--files {pattern}: a file is sent to the same relative path on the worker. "
            "Name it, here and in the cell, relative to the notebook's directory."
        )
    names = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not names:
        raise IpyrayError(f"--files {pattern}: there is no such file in {Path.cwd()}.")
    for name in names:
        path = Path(os.path.abspath(name))  # noqa: PTH100 - `resolve` would rename a link
        yield from (it for it in (path.rglob("*") if path.is_dir() else [path]) if it.is_file())


def collect(patterns: Sequence[str]) -> list[SentFile]:
    """The files that names, directories and glob patterns stand for (kernel)."""
    found: dict[Path, os.stat_result] = {}
    size = 0
    for pattern in patterns:
        for path in _matches(pattern):
            if path not in found:
                found[path] = path.stat()
                size += found[path].st_size
            if len(found) > MAX_FILES or size > MAX_BYTES:
                raise IpyrayError(
                    f"--files {pattern}: the limit for one cell is {MAX_FILES:,} files and "
                    f"{MAX_BYTES >> 30} GiB. Put larger data on storage that the cluster can reach."
                )
    return [SentFile(str(path), status.st_mode & 0o777) for path, status in sorted(found.items())]


class Mirror:
    """Stands in for the notebook's disk, so that relative paths mean the same, `..` included."""

    def __init__(self) -> None:
        self._root = scratch_directory("disk")
        self._written: dict[Path, tuple[bytes, int]] = {}

    def local(self, notebook_path: str) -> Path:
        return self._root / notebook_path.lstrip("/")

    def in_notebook(self, path: str) -> str:
        here = Path(path)
        return str("/" / here.relative_to(self._root)) if here.is_relative_to(self._root) else path

    def fill(self, files: Sequence[SentFile], pieces: Sequence[Piece], *, lasting: bool) -> None:
        wanted = {self.local(file.path): (file, it) for file, it in zip(files, pieces, strict=True)}
        if not lasting:
            for path in self._written.keys() - wanted.keys():
                del self._written[path]
                path.unlink(missing_ok=True)
        for path, (file, piece) in wanted.items():
            with suppress(OSError):
                digest, modified = self._written.get(path, (b"", 0))
                if digest == digest_of(piece) and (path.stat().st_mtime_ns == modified or lasting):
                    continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.write_bytes(piece.data)
            path.chmod(file.mode)
            self._written[path] = digest_of(piece), path.stat().st_mtime_ns
