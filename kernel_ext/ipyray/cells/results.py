"""What a finished job means in the notebook: values, changes, and the error to raise."""

import concurrent.futures
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ipyray import session
from ipyray.cells import raised
from ipyray.cells.explanation import JOB_OF_ERROR, with_notebook_lines
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import Progress, Transfer
from ipyray.session import lifetime
from ipyray.session.connection import Connection
from ipyray_runtime import shipping
from ipyray_runtime.client.transfer import download
from ipyray_runtime.errors import ErrorCode, IpyrayError, ObjectLost
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import never_began, to_error
from ipyray_runtime.protocol.payloads import is_apart

Cancelled = concurrent.futures.CancelledError


class Results:
    """Reads a job's endings. For `each`, `lists` and `failure`, it must have finished."""

    def __init__(
        self,
        connection: Connection,
        progress: Progress,
        output: CellOutput,
        items: Sequence[object] = (),
    ) -> None:
        self._connection = connection
        self._progress = progress
        self._items = items
        self._notes_shown: set[str] = set()
        self.output = output
        self.namespace = session.current().namespace

    def open(
        self, payload: pb.Payload, sent: shipping.SentInputs | None = None
    ) -> shipping.Payload:
        if not any(map(is_apart, payload.pieces)):
            return download(self._connection.client, payload, lambda *_: None, sent)
        with Transfer(self.output, "fetching") as progress:
            return download(self._connection.client, payload, progress, sent)

    def open_detached(
        self,
        ending: pb.Ending,
        make_ref: Callable[..., Any],
        sent: shipping.SentInputs | None = None,
    ) -> shipping.Detached:
        return shipping.Detached(self.open(ending.result, sent), self.namespace, make_ref)

    def show_notes(self, notes: Sequence[str]) -> None:
        """Each note once, however many parts give it."""
        for note in notes:
            if note not in self._notes_shown:
                self._notes_shown.add(note)
                self.output.note(note)

    def each(self, read: Callable[[int, pb.Ending], object]) -> list[Any]:
        """Every part's value; for one that did not finish, its exception."""
        return [self.outcome(index, read) for index in self.parts()]

    def outcome(self, part: int, read: Callable[[int, pb.Ending], object]) -> Any:
        if (ending := self._progress.endings.get(part)) is None:
            return Cancelled("it was not run")
        return read(part, ending) if ending.kind == pb.Ending.DONE else self.error_of(part)

    def lists(
        self, names: Sequence[str], variables: Mapping[int, Mapping[str, Any]]
    ) -> dict[str, list[Any]]:
        """Each name's values in the parts' `variables`, with None where a part left none."""
        return {name: [variables.get(i, {}).get(name) for i in self.parts()] for name in names}

    def failure(self) -> BaseException | None:
        """The error of the job as a whole. A cancelled one gives `Cancelled`."""
        finished, endings = self._progress.finished, self._progress.endings
        assert finished
        items = self._progress.items
        details = dict.fromkeys(ending.detail for ending in endings.values() if ending.detail)
        if items:
            details.pop(never_began().detail, None)  # true of some items, and not of the map
        if finished.HasField("fault"):
            return self._fault(finished.fault, *details)
        if finished.HasField("failed_part"):
            error = self.error_of(finished.failed_part)
            if len(self._progress.failed) > 1 and self._progress.items:
                raised.add_note(error, self._list_failures())
            for detail in details:
                raised.add_note(error, detail)
            return error
        # A cell may catch its interrupt and finish, as a local one can.
        done = sum(ending.kind == pb.Ending.DONE for ending in endings.values())
        if finished.cancelled and done < max(1, len(endings), self._progress.items or 0):
            if raised_part := [i for i, e in endings.items() if e.kind == pb.Ending.RAISED]:
                return self.error_of(raised_part[0])
            ended = self._progress.not_cancelled
            count = [f"The map was cancelled after {ended} of {items} items."] if items else []
            return Cancelled(" ".join([*count, *details]))
        return None

    def error_of(self, part: int) -> BaseException:
        ending = self._progress.endings[part]
        if ending.kind == pb.Ending.CANCELLED:
            return Cancelled(ending.detail)
        where = self._name(part)
        if ending.kind == pb.Ending.FAULT:
            error: BaseException = self._fault(ending.fault, *ending.notes)
            error.args = (f"{where}: {error}",) if where and where not in str(error) else error.args
            return error
        error = self.raised(ending)
        for note in (*ending.notes, *([f"Raised by {where}."] if where else [])):
            raised.add_note(error, note)
        return error

    def raised(self, ending: pb.Ending) -> BaseException:
        return raised.rebuild(ending.raised, self.open(ending.raised.payload), self.namespace)

    def parts(self) -> range:
        progress = self._progress
        return range(max(1, len(progress.labels)) if progress.items is None else progress.items)

    def _name(self, part: int) -> str:
        if self._progress.items is None:
            return self._progress.label(part)
        shown = f" ({reprlib.repr(self._items[part])})" if part < len(self._items) else ""
        return f"item {part}{shown}"

    def _list_failures(self) -> str:
        failed = sorted(self._progress.failed)
        listed = ", ".join(map(str, failed[:10])) + (", ..." if len(failed) > 10 else "")
        unrun = (self._progress.items or 0) - self._progress.not_cancelled
        rest = f" The other {unrun} were not run, since the first all failed." if unrun else ""
        return f"{len(failed)} items failed: {listed}.{rest}"

    def _fault(self, fault: pb.Fault, *more: str) -> IpyrayError:
        if fault.code == ErrorCode.INPUT_GONE:
            if (ref := lifetime.find(fault.message)) is not None:
                return ref._lost(self._connection)
            return ObjectLost(
                "a Ray reference or a job among the inputs is no longer on the cluster"
            )
        error = to_error(fault)
        error.args = (" ".join([with_notebook_lines(fault.message), *more]),)
        self._connection.node_survey.add_likely_cause(error)
        vars(error)[JOB_OF_ERROR] = self._progress.job, self._progress.actor
        session.current().note_error(error)
        return error
