"""A trial's saved state: a folder, with the methods of Ray Tune's `Checkpoint`."""

import contextlib
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

_METADATA = ".metadata.json"


class Checkpoint:
    """A folder of files from which a trial can go on."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = str(Path(path).expanduser().absolute())

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Self:
        return cls(path)

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """The folder, for reading."""
        yield self.path

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Copy the files to `path`, or to a new temporary folder, and return where."""
        target = Path(path or tempfile.mkdtemp(prefix="checkpoint-")).expanduser()
        return str(shutil.copytree(self.path, target, dirs_exist_ok=True))

    def get_metadata(self) -> dict[str, Any]:
        file = Path(self.path, _METADATA)
        return dict(json.loads(file.read_bytes())) if file.exists() else {}

    def set_metadata(self, metadata: dict[str, Any]) -> None:
        Path(self.path, _METADATA).write_text(json.dumps(metadata))

    def update_metadata(self, metadata: dict[str, Any]) -> None:
        self.set_metadata(self.get_metadata() | metadata)

    def __repr__(self) -> str:
        return f"Checkpoint({self.path!r})"


def archive(checkpoint: Any, into: IO[bytes]) -> None:
    """Write our checkpoint, or Ray's, as one tar file."""
    if not hasattr(checkpoint, "as_directory"):
        raise TypeError(
            f"checkpoint= takes a Checkpoint, not a {type(checkpoint).__name__}: "
            "save to a folder and pass tune.Checkpoint.from_directory(folder)"
        )
    with (
        checkpoint.as_directory() as folder,
        tarfile.open(fileobj=into, mode="w|", dereference=True) as tar,
    ):
        for child in sorted(Path(folder).iterdir()):
            tar.add(child, arcname=child.name)


def extract(source: IO[bytes], into: Path) -> Checkpoint:
    into.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=source, mode="r|") as tar:
        tar.extractall(into, filter="data")
    return Checkpoint(into)
