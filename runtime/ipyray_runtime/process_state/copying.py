"""The two ends of a copy of files. Either may be the notebook's machine or a host.

Nothing here deletes a user's file, or writes outside its destination. A file is replaced only if
ipyray put that very content there, or by force.
"""

import functools
import glob
import hashlib
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import xxhash

from ipyray_runtime import registry
from ipyray_runtime.errors import IpyrayError

MAX_FILES = 100_000
DRAFT_PREFIX = ".ipyray-part-"
# Some 250,000 files. Past it the older half is forgotten, and those files need force.
_LEDGER_BYTES = 8 << 20

SAME = "same"
FOREIGN = "it differs, and is not as ipyray left it"


class FileEntry(NamedTuple):
    """`path` is relative to the copy's root. An empty folder has no digest."""

    path: str
    size: int
    digest: bytes
    mode: int
    modified: float = 0


class FileSpan(NamedTuple):
    entry: FileEntry
    offset: int
    size: int


class Listing(NamedTuple):
    entries: list[FileEntry]
    left_out: list[str]  # links to folders, broken links, sockets and the like
    unmatched: list[str]


def _digest_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).digest()


def list_files(root: Path, patterns: Sequence[str]) -> Listing:
    """What names, folders and glob patterns stand for, relative to `root`."""
    found: dict[Path, None] = {}
    unmatched = []
    for pattern in patterns:
        exact = (root / pattern).exists()
        names = [pattern] if exact else glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        unmatched += [pattern] * (not names)
        for path in (path for name in names for path in _below(root / name)):
            found[path] = None
            if len(found) > MAX_FILES:
                raise IpyrayError(f"one copy takes at most {MAX_FILES:,} files; pack them first")
    listing = Listing([], [], unmatched)
    for path in sorted(found):
        name = os.path.relpath(path, root)
        if path.is_file():
            status = path.stat()
            size, mode = status.st_size, status.st_mode & 0o777
            listing.entries.append(FileEntry(name, size, _digest_of(path), mode, status.st_mtime))
        elif path.is_dir() and not path.is_symlink():
            listing.entries.append(FileEntry(name, 0, b"", 0))
        else:
            listing.left_out.append(name)
    return listing


def _below(top: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    if not top.is_dir():
        yield top
        return
    for folder, folders, files in os.walk(top, onerror=fail):
        yield from (Path(folder, it) for it in files if not it.startswith(DRAFT_PREFIX))
        yield from (Path(folder, it) for it in folders if Path(folder, it).is_symlink())
        if not (folders or files):
            yield Path(folder)


def batches(wanted: Iterable[tuple[FileEntry, int]], limit: int) -> Iterator[list[FileSpan]]:
    """Each file from its offset on, in lists of at most `limit` bytes."""
    batch: list[FileSpan] = []
    room = limit
    for entry, start in wanted:
        offset = start
        while True:
            size = min(entry.size - offset, room)
            batch.append(FileSpan(entry, offset, size))
            offset, room = offset + size, room - size
            if not room:
                yield batch
                batch, room = [], limit
            if offset == entry.size:
                break
    if batch:
        yield batch


def read_spans(root: Path, spans: Sequence[FileSpan]) -> bytes:
    parts = []
    for entry, offset, size in spans:
        if size:
            with (root / entry.path).open("rb") as file:
                file.seek(offset)
                parts.append(file.read(size))
            if len(parts[-1]) != size:
                raise _changed(entry)
    return b"".join(parts)


def _changed(entry: FileEntry) -> IpyrayError:
    return IpyrayError(f"`{entry.path}` changed while it was being copied; copy it again")


class Destination:
    def __init__(self, root: Path, *, force: bool) -> None:
        self._root, self._force = root.resolve(), force
        self._ledger = registry.home() / "copied"

    def judge(self, entry: FileEntry) -> str | int:
        """SAME, or why what is there is kept, or the offset from which the file is wanted."""
        if verdict := self._objection(entry):
            return verdict
        draft = self._draft(entry)
        return min(draft.stat().st_size, entry.size) if draft.exists() else 0

    def write_spans(self, spans: Sequence[FileSpan], data: bytes) -> dict[str, str]:
        """Returns why each file was kept, of those that were."""
        kept, rest = {}, memoryview(data)
        for entry, offset, size in spans:
            if (verdict := self.write(entry, offset, rest[:size])) not in ("", SAME):
                kept[entry.path] = verdict
            rest = rest[size:]
        return kept

    def write(self, entry: FileEntry, offset: int, data: memoryview) -> str:
        """A file appears whole or not at all. Returns any objection, as `judge` does.

        A span may come twice, as it does to hosts that share a disk.
        """
        path, last = self._root / entry.path, offset + len(data) == entry.size
        if verdict := self._objection(entry) if last else self._obstacle(entry):
            return verdict
        if not entry.digest:
            path.mkdir(parents=True, exist_ok=True)
            return ""
        path.parent.mkdir(parents=True, exist_ok=True)
        # Several workers may be writing one whole file at once.
        whole = last and not offset
        draft = path.with_name(DRAFT_PREFIX + secrets.token_hex(8)) if whole else self._draft(entry)
        if not (whole or draft.exists()):
            for stale in path.parent.glob(f"{draft.name.rpartition('-')[0]}-*"):
                stale.unlink()
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
            with os.fdopen(os.open(draft, flags, 0o600), "ab") as file:
                file.write(data[max(0, file.tell() - offset) :])
            if last:
                self._finish(entry, draft, path)
        finally:
            if last:
                draft.unlink(missing_ok=True)
        return ""

    def _finish(self, entry: FileEntry, draft: Path, path: Path) -> None:
        if _digest_of(draft) != entry.digest:
            raise _changed(entry)
        draft.chmod(entry.mode)
        self._ledger.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._ledger.open("ab") as ledger:
            ledger.write(_key(path, entry.digest) + b"\n")
            full = ledger.tell() > _LEDGER_BYTES
        if full:
            registry.write_private(self._ledger, self._ledger.read_bytes()[-_LEDGER_BYTES // 2 :])
        draft.replace(path)

    def _obstacle(self, entry: FileEntry) -> str:
        """What no force overcomes."""
        path = self._root / entry.path
        folder = Path(os.path.realpath(path.parent if entry.digest else path))
        if not folder.is_relative_to(self._root):
            return "the way to it leads out of the directory"
        if not next(it for it in (folder, *folder.parents) if it.exists()).is_dir():
            return "a file is in the place of its folder"
        if entry.digest and path.exists() and not path.is_file():
            return "a folder or a device has its name"
        return ""

    def _objection(self, entry: FileEntry) -> str:
        path = self._root / entry.path
        if not entry.digest:
            return SAME if path.is_dir() else self._obstacle(entry)
        # Reading comes first: what lies behind a link may well be the same.
        digest = _digest_of(path) if path.is_file() else b""
        if digest == entry.digest:
            return SAME
        if obstacle := self._obstacle(entry):
            return obstacle
        is_ours = bool(digest) and not path.is_symlink() and _key(path, digest) in self._placed
        return FOREIGN if os.path.lexists(path) and not (self._force or is_ours) else ""

    @functools.cached_property
    def _placed(self) -> set[bytes]:
        return set(self._ledger.read_bytes().split()) if self._ledger.exists() else set()

    def _draft(self, entry: FileEntry) -> Path:
        path = self._root / entry.path
        name = xxhash.xxh3_64_hexdigest(os.fsencode(path.name))
        return path.with_name(f"{DRAFT_PREFIX}{name}-{entry.digest.hex()}")


def _key(path: Path, digest: bytes) -> bytes:
    return xxhash.xxh3_128_hexdigest(os.fsencode(path) + digest).encode()
