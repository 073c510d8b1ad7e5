"""What `%cluster put` and `get` run on a host."""

from collections.abc import Sequence

from ipyray_runtime.process_state import copying
from ipyray_runtime.process_state.copying import FileEntry, FileSpan
from ipyray_runtime.process_state.workdir import Workdir


def list_files(workdir: Workdir, patterns: Sequence[str]) -> copying.Listing:
    return copying.list_files(workdir.root(), patterns)


def judge(workdir: Workdir, entries: Sequence[FileEntry]) -> list[str | int]:
    destination = copying.Destination(workdir.root(), force=workdir.force)
    return [destination.judge(entry) for entry in entries]


def read(workdir: Workdir, spans: Sequence[FileSpan]) -> bytes:
    return copying.read_spans(workdir.root(), spans)


def write(workdir: Workdir, spans: Sequence[FileSpan], data: bytes) -> dict[str, str]:
    return copying.Destination(workdir.root(), force=workdir.force).write_spans(spans, data)
