"""The one runner: code and inputs in; output, results and an ending out."""

import functools
import importlib
import inspect
import os
import time
import traceback
import uuid
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from ipyray_runtime import references, shipping
from ipyray_runtime.engine import inside
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.log import logger, suppress
from ipyray_runtime.process_state import AppliedState
from ipyray_runtime.protocol import (
    BATCH_SECONDS,
    CALL_ARGUMENTS,
    CALL_FUNCTION,
    CALL_ITEM,
    plain,
)
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_fault
from ipyray_runtime.shipping.extras import FindExtras
from ipyray_runtime.shipping.loaded_inputs import Bind
from ipyray_runtime.shipping.outline import outline_of
from ipyray_runtime.shipping.outputs import KeptValue
from ipyray_runtime.tracebacks import describe
from ipyray_runtime.worker import calls, gpus, job_results, leftovers, prompts, setups, shell
from ipyray_runtime.worker.attachments import Attached, Attachments, LostInput
from ipyray_runtime.worker.capture.routing import Audience, Capture, Emit
from ipyray_runtime.worker.context import RunContext
from ipyray_runtime.worker.figures import LastFigures
from ipyray_runtime.worker.link import RunChannel, link_for

# Ray cancels the tasks that a task started only while that task lasts. So an interrupted one waits
# for the gateway's cancellation, which ends the wait; this bounds it if the gateway is gone.
_LINGER_SECONDS = 10.0


@dataclass
class CellRun:
    """One run on this worker, step by step. Its `ending` grows as the steps are taken."""

    assignment: pb.Assignment
    work: pb.Work
    attachments: Attachments
    channel: RunChannel
    namespace: dict[str, Any] = field(default_factory=shell.main_namespace)
    ending: pb.Ending = field(default_factory=pb.Ending)
    applied: AppliedState | None = None
    _call: dict[str, Any] = field(default_factory=dict)
    _figures: LastFigures = field(default_factory=LastFigures)

    def serving(self, blocked: Sequence[str] = ()) -> AbstractContextManager[None]:
        return calls.serving(blocked, (self.work.setups, self.attachments.arrived))

    def set_up(self, *, in_living_actor: bool = False) -> bool:
        """Run the setups that this process has not. If one fails, that is the run's ending."""
        given = self.work, self.attachments, self.assignment.cpus
        self.attempt(lambda: setups.run_due(*given, in_living_actor=in_living_actor))
        return self.ending.kind == pb.Ending.DONE

    def enter_process_state(self, *, lasting: bool) -> AppliedState:
        part = self.assignment.part
        self.applied = AppliedState(
            self.attachments.open(self.work.process_state),
            self.namespace,
            cpus=self.assignment.cpus,
            seed=part.seed if part.HasField("seed") else None,
            lasting=lasting,
            credentials=self.work.credentials,
        )
        return self.applied

    def unpack(
        self, *, track: bool, protected: Container[str] = (), bind: Bind | None = None
    ) -> shipping.LoadedInputs:
        attachments, part = self.attachments, self.assignment.part
        kept = {value.key: self._open_kept(value) for value in self.assignment.kept}
        with references.resolving(attachments.resolve):
            loaded = shipping.unpack(
                attachments.open(self.work.inputs),
                self.namespace,
                kept=kept,
                protected=protected,
                track=track,
                reducers=attachments.reducers,
                bind=bind,
            )
            self._call = loaded.call
            if self.applied:
                self.applied.take_edits([*setups.edits(), *loaded.edits])
            if self.work.item_name:
                item = (
                    plain.load(part.item)
                    if part.item.plain
                    else shipping.loads(attachments.open(part.item), self.namespace, kept=kept)
                )
                names = self.work.item_name.split(",")
                self.namespace.update(zip(names, item if names[1:] else [item], strict=True))
        return loaded

    def _open_kept(self, value: pb.KeptValue) -> Any:
        if value.HasField("of_job"):
            given = value.of_job, self.attachments, self.namespace
            return functools.partial(job_results.load, *given)
        return self.attachments.open(value.payload)

    def attempt(self, users_code: Callable[[], object]) -> object:
        """Run it; if it raises or is interrupted, note that in the ending and return None."""
        for note in self.applied.notes if self.applied else ():
            self.channel.send(pb.Event(notice=note))
        interrupts, began, value = self.channel.interrupts, time.perf_counter(), None
        try:
            value = interrupts.run(users_code)
        except BaseException as error:
            _leave_if_forked(error)
            if interrupts.requested:
                self.channel.announce_unwinding()
            stopped = interrupts.requested and isinstance(error, KeyboardInterrupt)
            self.ending.kind = pb.Ending.CANCELLED if stopped else pb.Ending.RAISED
            described = describe.describe(error, self.namespace, variables=not stopped)
            fields = described._asdict()
            fields["payload"] = self.attachments.outgoing.add(described.payload)
            self.ending.raised.CopyFrom(pb.Raised(**fields))
            gpus.describe_memory(error, self.namespace, self.ending)
        else:
            _leave_if_forked(None)
            if interrupts.requested:
                self.channel.announce_unwinding()
        prompts.leave_debugger()
        self.ending.seconds = time.perf_counter() - began
        for note in gpus.notes():
            if self.work.harness:  # a trial's ending shows no notes
                self.channel.send(pb.Event(notice=note))
            else:
                self.ending.notes.append(note)
        if self.applied and not self.work.harness:
            self.ending.written.extend(self.applied.written())
        return value

    def run_cell(self) -> object:
        value = self._call_function() if self.work.HasField("call") else self._run_source()
        gpus.synchronize()
        return value

    def _run_source(self) -> object:
        work, part, value = self.work, self.assignment.part, None
        if work.harness:
            context = RunContext(work, part, self.namespace, self.channel, self.applied)
            return importlib.import_module(work.harness).run(context)
        try:
            take = self._figures.take
            value = shell.run_cell(work.source, work.filename, self.namespace, with_figures=take)
            return value
        finally:
            if value is None or self.assignment.define_actor:
                self._figures.draw()

    def collect(
        self, loaded: shipping.LoadedInputs, value: object, edits: FindExtras | None = None
    ) -> None:
        try:
            self._collect(loaded, value, edits)
        finally:
            if self._figures.taken:
                with suppress(KeyboardInterrupt):
                    self.channel.interrupts.run(self._figures.draw)

    def _collect(
        self, loaded: shipping.LoadedInputs, value: object, edits: FindExtras | None
    ) -> None:
        returns, outgoing = self.work.returns, self.attachments.outgoing
        self.ending.notes.extend(loaded.notes + (self.applied.take_notes() if self.applied else []))
        if self.work.harness and not returns.variables:
            if value is not None:
                payload = shipping.dumps(value, self.namespace, label="the result")
                self.ending.result.CopyFrom(outgoing.add(payload))
            return
        if self.work.HasField("call") and returns.keep:
            self._keep_result(value)
            value = None
        elif self._returns_only_value() and (data := plain.pack(value)):
            self.ending.result.plain = data
            return
        collected = loaded.collect(
            value,
            variables=returns.variables,
            only=returns.only,
            keep=returns.keep,
            max_fetch=returns.max_fetch,
            detached=returns.detached,
            reducers=self.attachments.reducers,
            edits=edits,
        )
        self.ending.result.CopyFrom(outgoing.add(collected.payload))
        for kept in collected.kept:
            self._add_kept(kept)
        self.attachments.declare(self.ending)

    def _returns_only_value(self) -> bool:
        """And that can neither be a kept value nor become one."""
        returns = self.work.returns
        keeps = returns.keep or self.assignment.kept or 0 < returns.max_fetch <= plain.MAX_BYTES
        return not (returns.variables or keeps)

    def _call_function(self) -> object:
        function = self._call[CALL_FUNCTION]
        args, kwargs = self._call[CALL_ARGUMENTS]
        name = self.work.item_name
        item = [self.namespace.pop(name)] if name == CALL_ITEM else self.namespace.pop(name, ())
        try:
            value = function(*item, *args, **kwargs)
            return shell.wait_for(value) if inspect.iscoroutine(value) else value
        finally:
            shell.flush_figures()

    def _keep_result(self, value: object) -> None:
        """A function's result has no variable by which to keep it."""
        name = self.work.returns.keep.pop()
        if self.ending.kind == pb.Ending.DONE:
            notes: list[str] = []
            payload = shipping.dumps(
                value, self.namespace, label=name, reducers=self.attachments.reducers, notes=notes
            )
            self.ending.notes.extend(notes)
            key, kind = uuid.uuid4().hex, type(value).__name__
            self._add_kept(KeptValue(key, name, kind, payload, outline_of(value)))

    def _add_kept(self, kept: KeptValue) -> None:
        payload = self.attachments.outgoing.add(kept.payload)
        self.ending.kept.add(**vars(kept) | {"payload": payload})

    def _audience(self) -> Audience:
        work = self.work
        ask = functools.partial(prompts.ask, self.channel) if work.attended else None
        # A trial's processes, such as RLlib's runners, would bury its own lines.
        origin = self.assignment if self.assignment.run and not work.harness else None
        return Audience(work.in_jupyter, work.live_widgets, ask, origin)

    def take(self, steps: Callable[["CellRun"], None], emit: Emit) -> pb.Ending:
        """Take the steps with the output captured. A failure of ipyray's own is a fault."""
        try:
            with self.channel.interrupts, Capture(emit, self._audience()):
                steps(self)
        except Exception as error:
            logger.exception("a run failed outside the user's code")
            self.ending = pb.Ending(kind=pb.Ending.FAULT, fault=_fault(error))
            if isinstance(error, LostInput):
                self.ending.lost_input = error.label
        return self.ending


def run_task(assignment: bytes, work: bytes, attached: Attached) -> Iterator[object]:
    assigned = pb.Assignment.FromString(assignment)
    if gpus.declines(assigned):
        return
    with gpus.for_task(assigned):
        try:
            ending = yield from serve(assigned, work, attached, _cell)
        finally:
            if not leftovers.retiring.is_set():  # else a thread may still need its globals
                shell.reset_namespace()
    if ending and ending.kind == pb.Ending.CANCELLED:
        deadline = time.monotonic() + _LINGER_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.005)  # in slices: Ray's cancellation does not end a sleep


def serve(
    assignment: pb.Assignment,
    work: bytes,
    attached: Attached,
    steps: Callable[[CellRun], None],
    *,
    may_stay: bool = False,
) -> Generator[object, None, pb.Ending | None]:
    """Take a run from the gateway. Large results are yielded, so that the gateway owns them."""
    link = link_for(assignment)
    with link.channel(assignment.run) as channel:
        if channel is None:
            return None
        started = pb.Event(started=inside.identity())
        if assignment.devices:
            gpus.identify(started.started)
        channel.send(started)
        shared, following = pb.Work.FromString(work), list(assignment.following)[::-1]
        assignment.ClearField("following")
        deadline = time.monotonic() + BATCH_SECONDS
        while True:
            run = CellRun(assignment, shared, Attachments(attached), channel)
            ending = run.take(steps, channel.emit)
            if not (following and time.monotonic() < deadline and _goes_on(run)):
                break
            assignment.part.CopyFrom(following.pop())
        # Not `yield from`: Ray sends values in, and a plain iterator cannot take them.
        for thing in run.attachments.to_yield(ending):
            may_stay = False
            yield thing
        if may_stay:
            link.stay()
        channel.send(pb.Event(ending=ending), stays=may_stay)
        return ending


def _goes_on(run: CellRun) -> bool:
    """A batch ends with an item of which the gateway needs more than its ending."""
    ending = run.ending
    if ending.kind != pb.Ending.DONE or leftovers.retiring.is_set() or ending.kept:
        return False
    if next(run.attachments.to_yield(ending), None) is not None:
        return False
    shell.reset_namespace()  # now, since a finalizer's crash is this item's
    return run.channel.go_on(ending)


def _cell(run: CellRun) -> None:
    shell.reset_namespace()
    if setups.is_due(run.work):
        if not run.set_up():
            leftovers.retire()
            return
        leftovers.clean_libraries(returned=False)  # so that the first run is like the later ones
    leftovers.follow_threads()
    returns, notes = run.work.returns, run.ending.notes
    waited = returns.variables and not returns.detached
    with run.serving(), run.enter_process_state(lasting=False) as applied:
        try:
            loaded = run.unpack(track=returns.variables)
            value = run.attempt(run.run_cell)
            notes.extend(leftovers.check_threads())
            run.collect(loaded, value, applied.edits_to_return() if waited else None)
            if waited:
                run.ending.process_state.CopyFrom(run.attachments.outgoing.add(applied.changes()))
        finally:
            applied.undo_edits()
            notes.extend(leftovers.clean_libraries(returned=waited))


def _fault(error: Exception) -> pb.Fault:
    if isinstance(error, IpyrayError):
        return to_fault(error)
    details = "".join(traceback.format_exception(error))
    return pb.Fault(error=IpyrayError.__name__, message=f"ipyray failed on the worker:\n{details}")


def _leave_if_forked(error: BaseException | None) -> None:
    """A child that the cell forked has reached the cell's end, and must not act as the worker."""
    if os.getpid() != inside.identity().pid:
        code = error.code if isinstance(error, SystemExit) else int(error is not None)
        os._exit(code if isinstance(code, int) else int(code is not None))
