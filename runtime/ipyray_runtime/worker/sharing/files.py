"""A node's one copy of a large piece, in a sealed file in memory.

Ray's own copy is in chunks at any offset, and its store uses their pages again. A sealed file
cannot change under a mapping, even a forked child's, and the system frees it with its last user.
"""

import fcntl
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from ipyray_runtime.log import suppress

# How long to wait for another worker that is filling a file: this, and a second for each 20 MB.
_WAIT_SECONDS = 10.0
_SLOWEST_RATE = 20e6


class SealedFile:
    def __init__(self, descriptor: int, digest: bytes) -> None:
        self.descriptor, self.digest = descriptor, digest
        weakref.finalize(self, os.close, descriptor).atexit = False


def find_or_make(
    folder: Path, digest: bytes, size: int, chunks: Iterable[memoryview]
) -> SealedFile:
    """`chunks` is read only if no process has the file. Raises OSError, also if it waits too long.

    The folder lists who holds which file. It has at most 256 lists, and each is pruned when used.
    """
    folder.mkdir(mode=0o700, exist_ok=True)
    listing = folder / digest[:1].hex()
    lock = FileLock(listing.with_suffix(".lock"))
    with lock.acquire(_WAIT_SECONDS + size / _SLOWEST_RATE, poll_interval=0.005):
        listed = listing.read_text().split() if listing.exists() else []
        held = {path: name for path in listed if (name := _name_at(path))}
        found = (_open(path, digest, size) for path in held if held[path] == _name(digest))
        file = next(filter(None, found), None) or _make(digest, chunks)
        listing.write_text("\n".join({*held, f"/proc/{os.getpid()}/fd/{file.descriptor}"}))
    return file


def _name(digest: bytes) -> str:
    return f"ipyray-input-{digest.hex()}"


def _name_at(path: str) -> str:
    """The name of the file of ours that a descriptor stands for now, if any."""
    with suppress(OSError):
        target = str(Path(path).readlink())
        if target.startswith(f"/memfd:{_name(b'')}"):
            return target.removeprefix("/memfd:").removesuffix(" (deleted)")
    return ""


def _seals() -> int:
    return fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW


def _open(path: str, digest: bytes, size: int) -> SealedFile | None:
    with suppress(OSError):
        file = SealedFile(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), digest)
        # Its holder may have put another file under that number since it was looked at.
        if _name_at(f"/proc/self/fd/{file.descriptor}") == _name(digest):
            status, seals = (
                os.fstat(file.descriptor),
                fcntl.fcntl(file.descriptor, fcntl.F_GET_SEALS),
            )
            if (status.st_size, status.st_uid, seals & _seals()) == (size, os.geteuid(), _seals()):
                return file
    return None


def _make(digest: bytes, chunks: Iterable[memoryview]) -> SealedFile:
    file = SealedFile(os.memfd_create(_name(digest), os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC), digest)
    with os.fdopen(file.descriptor, "wb", closefd=False) as writer:
        writer.writelines(chunks)
    fcntl.fcntl(file.descriptor, fcntl.F_ADD_SEALS, _seals())
    return file
