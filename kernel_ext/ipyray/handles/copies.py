"""`put` and `get`: copying files between the notebook's folder and its directory on the hosts.

The hosts' part runs as ordinary jobs, so it needs no login to them, and outlasts an outage.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ipyray.cells import written_files
from ipyray.cells.link_status import LinkStatus
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import part_of_a_larger_transfer
from ipyray.cells.request import Code
from ipyray.flags.run import RunOptions
from ipyray.handles.submission import RunTarget, Submission
from ipyray.session.connection import Connection
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.process_state import copying
from ipyray_runtime.process_state.copying import FileEntry, FileSpan
from ipyray_runtime.process_state.workdir import Workdir, as_text, kept_notes, listed
from ipyray_runtime.protocol import CALL_ARGUMENTS, CALL_FUNCTION
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.worker import copies

Paths = Sequence[str | os.PathLike[str]]
# The smallest object store holds two.
_BATCH_BYTES = 32 << 20


@dataclass
class Copied:
    """Paths are relative to the notebook's working directory."""

    files: list[str] = field(default_factory=list)
    size: int = 0
    unchanged: int = 0
    notes: list[str] = field(default_factory=list)
    complete: bool = True  # nothing was kept or left out


def copy(connection: Connection, verb: str, paths: Paths, *, force: bool) -> Copied:
    """Says what it did."""
    if not paths:
        raise IpyrayError(f"{verb} needs a file, a folder or a pattern")
    name = connection.cluster.name
    with contextlib.closing(CellOutput()) as output:
        connection.node_survey.refresh(connection.presence.heartbeat, output.status)
        output.clear_status()
        if (workdir := connection.workdir(force=force)) is None:
            if connection.node_survey.shared_disk:
                print(f"Cluster `{name}` shares this folder, so there is nothing to copy.")
                return Copied()
            raise IpyrayError(
                f"cluster `{name}` keeps no directory for this notebook, as one that is started "
                "with --ssh does. --files sends files with a cell, and a variable brings data back."
            )
        job = _Copy(connection, workdir, output)
        try:
            (job.put if verb == "put" else job.get)([job.pattern(path) for path in paths])
        except OSError as error:
            raise IpyrayError(f"{verb} failed on this machine: {error}") from None
    done = job.done
    way = f"{'to' if verb == 'put' else 'from'} `{name}`"
    rest = f"; {done.unchanged:,} unchanged" if done.unchanged else ""
    summary = f"Copied {pluralize(len(done.files), 'file')} ({format_size(done.size)}) {way}{rest}."
    print(summary, *done.notes, sep="\n")
    return done


class _Copy:
    """Here, a file's name is relative to the workdir's base."""

    def __init__(self, connection: Connection, workdir: Workdir, output: CellOutput) -> None:
        self._connection, self._workdir, self._output = connection, workdir, output
        self._base = Path(workdir.base)
        self.done = Copied()

    def pattern(self, given: str | os.PathLike[str]) -> str:
        path = Path(given).expanduser()
        if not os.fspath(given) or "\0" in str(path):
            raise IpyrayError(f"{given!r} is no path")
        if path.is_absolute() and not path.is_relative_to(Path.cwd()):
            raise IpyrayError(
                f"`{given}`: a file has the same relative path here and on the cluster. Name it "
                "relative to the notebook's directory, as a cell would."
            )
        return self._workdir.relative(os.path.abspath(path))  # noqa: PTH100 - it may be a link

    def put(self, patterns: list[str]) -> None:
        listing = copying.list_files(self._base, patterns)
        self._check(listing.unmatched, listing.left_out, f"in {Path.cwd()}")
        entries = listing.entries
        written_files.remember(str(self._base / entry.path) for entry in entries)
        offsets: dict[FileEntry, dict[str, int]] = {}
        kept: dict[str, str] = {}
        for node, verdicts in self._on("", copies.judge, tuple(entries)):
            for entry, verdict in zip(entries, verdicts, strict=True):
                if isinstance(verdict, int):
                    offsets.setdefault(entry, {})[node] = verdict
                elif verdict != copying.SAME:
                    kept[entry.path] = verdict
        wanted = {entry: min(by_node.values()) for entry, by_node in offsets.items()}
        with self._showing("uploading", wanted) as in_batches:
            for spans in in_batches(wanted):
                data = copying.read_spans(self._base, spans)
                # In turn, since hosts may share a disk. The gateway keeps the data meanwhile.
                for node in sorted({node for span in spans for node in offsets[span.entry]}):
                    kept |= self._on(node, copies.write, tuple(spans), data)
        self._conclude(entries, wanted, kept, "on the cluster")

    def get(self, patterns: list[str]) -> None:
        answers: list[tuple[str, copying.Listing]] = self._on(
            "", copies.list_files, tuple(patterns)
        )
        unmatched = [it for it in patterns if all(it in found.unmatched for _, found in answers)]
        left_out = sorted({name for _, found in answers for name in found.left_out})
        self._check(unmatched, left_out, "on the cluster")
        sources = self._newest(answers)
        root = Path(os.path.commonpath([Path.cwd(), *(self._base / it for it in patterns)]))
        destination = copying.Destination(root, force=self._workdir.force)

        def here(entry: FileEntry) -> FileEntry:
            return entry._replace(path=os.path.relpath(self._base / entry.path, root))

        verdicts = {entry: destination.judge(here(entry)) for entry in sources}
        wanted = {entry: it for entry, it in verdicts.items() if isinstance(it, int)}
        kept = {e.path: it for e, it in verdicts.items() if isinstance(it, str)}
        kept = {path: why for path, why in kept.items() if why != copying.SAME}
        with self._showing("fetching", wanted) as in_batches:
            for node in dict.fromkeys(sources.values()):
                for spans in in_batches({e: it for e, it in wanted.items() if sources[e] == node}):
                    data = self._on(node, copies.read, tuple(spans))
                    spans_here = [span._replace(entry=here(span.entry)) for span in spans]
                    for path, why in destination.write_spans(spans_here, data).items():
                        kept[os.path.relpath(root / path, self._base)] = why
        written_files.forget(str(self._base / it.path) for it in sources if it.path not in kept)
        self._conclude(list(sources), wanted, kept, "here")

    def _newest(self, answers: list[tuple[str, copying.Listing]]) -> dict[FileEntry, str]:
        """Each file once, with its node."""
        chosen: dict[str, tuple[FileEntry, str]] = {}
        differing = set()
        found = [(entry, node) for node, listing in answers for entry in listing.entries]
        for entry, node in sorted(found, key=lambda pair: pair[0].modified, reverse=True):
            if chosen.setdefault(entry.path, (entry, node))[0].digest != entry.digest:
                differing.add(self._shown(entry.path))
        if differing:
            self.done.notes.append(f"Hosts differ in {listed(sorted(differing))}: took the newest.")
        return dict(chosen[path] for path in sorted(chosen))

    def _check(self, unmatched: list[str], left_out: list[str], where: str) -> None:
        if unmatched:
            raise IpyrayError(f"there is no {listed([*map(self._shown, unmatched)])} {where}")
        if left_out:
            names = listed([*map(self._shown, left_out)])
            self.done.notes.append(
                f"Left out {names}: links to folders, and what is no file, stay."
            )
            self.done.complete = False

    def _conclude(
        self,
        entries: list[FileEntry],
        wanted: dict[FileEntry, int],
        kept: dict[str, str],
        where: str,
    ) -> None:
        done = self.done
        files = [entry for entry in entries if entry.digest and entry.path not in kept]
        copied = [entry for entry in files if entry in wanted]
        done.files, done.unchanged = [self._shown(e.path) for e in copied], len(files) - len(copied)
        done.size = sum(entry.size for entry in copied)
        done.notes += kept_notes({self._shown(path): why for path, why in kept.items()}, where)
        done.complete &= not kept

    def _shown(self, name: str) -> str:
        return os.path.relpath(self._base / name)

    @contextlib.contextmanager
    def _showing(
        self, verb: str, wanted: dict[FileEntry, int]
    ) -> Iterator[Callable[[dict[FileEntry, int]], Iterator[list[FileSpan]]]]:
        """One status line for all the batches, which the yielded function makes."""
        link, before, doing = LinkStatus(self._output), 0, ""
        total = sum(entry.size - offset for entry, offset in wanted.items()) or 1

        def show(done: int) -> None:
            link.show_transfer(doing, min(before + done, total), total)

        def in_batches(some: dict[FileEntry, int]) -> Iterator[list[FileSpan]]:
            nonlocal before, doing
            for spans in copying.batches(some.items(), _BATCH_BYTES):
                doing = f"{verb} `{as_text(self._shown(spans[0].entry.path))}`"
                doing += " and more" * (len(spans) > 1)
                yield spans
                before += sum(span.size for span in spans)

        with link.shown(), part_of_a_larger_transfer(show):
            yield in_batches

    def _on(self, node: str, function: Callable[..., object], *args: object) -> Any:
        """Without a node it runs on each, and gives their names with their answers."""
        hidden = {CALL_FUNCTION: function, CALL_ARGUMENTS: ((self._workdir, *args), {})}
        submission = Submission(
            self._connection,
            Code(call=pb.Call(), hidden=hidden),
            RunOptions(cpus=0, node=node),
            RunTarget(each_node=not node),
        )
        submission.request.spec.work.returns.max_fetch = 0
        result = submission.wait()
        try:
            return (
                result.unwrap() if node else list(zip(result.labels, result.unwrap(), strict=True))
            )
        except OSError as error:
            raise IpyrayError(f"the copy failed on the cluster: {error}") from None
