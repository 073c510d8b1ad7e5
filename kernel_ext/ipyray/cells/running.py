"""Running a request: in the foreground to its value, or in the background as a Job."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ipyray import session
from ipyray.cells.request import Code, Request, RunOptions
from ipyray.cells.results import Cancelled, Results
from ipyray.cells.waiting import wait_for
from ipyray.handles.background_job import BackgroundJob, follow
from ipyray.handles.job import Job
from ipyray.session.connection import Connection
from ipyray.text import quantities
from ipyray_runtime import process_state, shipping
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.payloads import large_pieces, payloads_of


@dataclass(frozen=True)
class Spread:
    """How one piece of code becomes several runs, or which actor runs it."""

    item_name: str = ""
    items: Iterable[object] = ()
    each_node: bool = False
    on: pb.ActorTarget | None = None
    defines: pb.ActorSpec | None = None
    group: bool = False  # the actor is several replicas
    owned: Sequence[str] = ()  # the actor's own names, which the notebook's do not replace

    @property
    def many(self) -> bool:
        return bool(self.item_name or self.each_node or self.group)


@dataclass
class Outcome:
    """`value` is there beside an error too: a map's finished items survive a failed one."""

    value: Any
    error: BaseException | None
    endings: Sequence[pb.Ending]

    def unwrap(self) -> Any:
        if self.error:
            try:
                raise self.error
            finally:
                self.error = None  # or its traceback and this frame would hold each other
        return self.value


class Dispatch:
    """A request with its parts, ready to be run in either way."""

    def __init__(
        self,
        connection: Connection,
        code: Code,
        run_options: RunOptions,
        spread: Spread,
        *,
        name: str = "",
        background: bool = False,
        only: Sequence[str] = (),
        keep: Sequence[str] = (),
    ) -> None:
        request = self.request = Request(
            connection, code, run_options, without={*spread.owned, spread.item_name}
        )
        spec, self._spread = request.spec, spread
        self._items: list[object] = []
        spec.name, spec.each_node = name, spread.each_node
        if spread.each_node and run_options.cpus is None:
            spec.resources.cpus = 0  # a head usually has none to reserve
        spec.kind = pb.JobSpec.BACKGROUND if background else pb.JobSpec.WAITED
        alone = not (spread.many or spread.on or spread.defines)
        if spread.on:
            spec.on.CopyFrom(spread.on)
        if spread.defines:
            spec.define_actor.CopyFrom(spread.defines)
        if spread.item_name:
            self._items = request.add_items(spread.item_name, spread.items)
        else:
            request.add_part(seeded=not spread.on and (background or not alone))
        if spread.many:
            request.note_shared_generators()
        if not (code.call and _is_method_call(code.call)):
            request.add_process_state(random=alone and not background)
        returns = spec.work.returns
        returns.variables = alone or bool(only)
        # Parts that each return a variable must not patch one original in turn.
        returns.detached = background or (spread.many and bool(only))
        returns.max_fetch = quantities.size(session.current().settings.max_fetch)
        returns.only.extend(only)
        returns.keep.extend(keep)

    @property
    def _count(self) -> int | None:
        return len(self._items) if self._spread.item_name else None

    def start(self) -> Job[Any]:
        request = self.request
        request.upload()
        following = follow(
            request.connection, request.spec, request.output, self._count, submit=True
        )
        if following.refused:
            request.connection.release([request.spec.id])
            raise (
                Results(request.connection, following.progress, request.output).failure()
                or Cancelled()
            )
        return BackgroundJob(
            following,
            request.spec,
            many=self._spread.many,
            sent=request.sent,
            items=self._items,
        )

    def wait(self) -> Outcome:
        request, spec = self.request, self.request.spec
        client = request.connection.client
        with contextlib.closing(request.output):
            request.upload()
            progress = wait_for(client, spec.id, client.submit(spec), request.output, self._count)
            results = Results(request.connection, progress, request.output, self._items)
            endings = [progress.endings[index] for index in sorted(progress.endings)]
            try:
                if self._spread.many:
                    listed = [*spec.work.returns.only, *spec.work.returns.keep]
                    value: Any = results.each(lambda _, e: self._apply(results, e), listed)
                else:
                    value = self._apply(results, endings[0]) if endings else None
                error = results.failure()
                if isinstance(error, Cancelled):
                    error = _interruption(results, error, endings, progress.interrupted)
            except NotSerializable as unloadable:
                request.connection.node_survey.blame(unloadable)
                raise
            finally:
                if any(large_pieces(payloads_of(ending)) for ending in endings):
                    request.connection.release([spec.id])
        return Outcome(value, error, endings)

    def _apply(self, results: Results, ending: pb.Ending) -> Any:
        value = None
        if ending.result.pieces:
            payload = results.open(ending.result)
            if self.request.spec.work.returns.detached:
                applied = shipping.open_detached(
                    payload, results.namespace, results.make_ref
                ).bind()
            else:
                applied = self.request.sent.apply(payload, results.make_ref)
            results.tell(applied.notes)
            value = applied.value
        if ending.process_state.pieces:
            process_state.apply_changes(results.open(ending.process_state), results.namespace)
        if ending.kind == pb.Ending.DONE:
            results.tell(ending.notes)
        return value


def _is_method_call(call: pb.Call) -> bool:
    return bool(call.attribute or call.operation)


def _interruption(
    results: Results, cancelled: BaseException, endings: Sequence[pb.Ending], by_user: bool
) -> KeyboardInterrupt:
    cause = "" if by_user else "It was cancelled from outside this notebook."
    interrupt = KeyboardInterrupt(f"{cause} {cancelled}".strip())
    if stopped := next((ending for ending in endings if ending.HasField("raised")), None):
        interrupt.__traceback__ = results.raised(stopped).__traceback__
    return interrupt
