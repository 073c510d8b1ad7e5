"""Running a request: in the foreground to its value, or in the background as a Job."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ipyray import session
from ipyray.cells import prompts
from ipyray.cells.applying import NONE_APPLIED, Applying
from ipyray.cells.progress import Progress
from ipyray.cells.request import Code, Request, derive_seed
from ipyray.cells.results import Cancelled, Results
from ipyray.cells.waiting import wait_for
from ipyray.flags.run import RunOptions
from ipyray.handles.background_job import BackgroundJob, JobWatcher
from ipyray.handles.job import Job
from ipyray.handles.ref import homecoming_notes, ref_maker
from ipyray.session import lifetime
from ipyray.session.connection import Connection
from ipyray_runtime import process_state, shipping
from ipyray_runtime.errors import NotSerializable
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import plain
from ipyray_runtime.protocol.payloads import is_apart, payloads_of


@dataclass(frozen=True)
class RunTarget:
    """How one piece of code becomes several runs, or which actor runs it."""

    item_name: str = ""  # several, joined by commas, take the members of each item
    items: Iterable[object] = ()
    each_node: bool = False
    on: pb.ActorTarget | None = None
    defines: pb.ActorSpec | None = None
    group: bool = False  # the actor is several replicas
    owned: Sequence[str] = ()  # the actor's own names, which the notebook's do not replace
    harness: str = ""  # runs the cell as a sweep's trial, whose values and seed are in `part`
    part: pb.Part | None = None

    @property
    def many(self) -> bool:
        return bool(self.item_name or self.each_node or self.group)


@dataclass
class JobResult:
    """`value` is there beside an error too: a map's finished items survive a failed one."""

    value: Any
    error: BaseException | None
    endings: Sequence[pb.Ending]
    labels: Sequence[str] = ()  # of ranks or nodes

    def unwrap(self) -> Any:
        if self.error:
            try:
                raise self.error
            finally:
                self.error = None  # or its traceback and this frame would hold each other
        return self.value


def _is_plain(ending: pb.Ending) -> bool:
    return bool(ending.result.plain) and ending.kind == pb.Ending.DONE


class Submission:
    """A request with its parts, ready to be run in either way."""

    @Applying()
    def __init__(
        self,
        connection: Connection,
        code: Code,
        run_options: RunOptions,
        target: RunTarget,
        *,
        name: str = "",
        background: bool = False,
        only: Sequence[str] = (),
        keep: Sequence[str] = (),
    ) -> None:
        self._applying = Applying()
        request = self.request = Request(
            connection, code, run_options, without={*target.owned, *target.item_name.split(",")}
        )
        spec, self.target = request.spec, target
        self._items: list[object] = []
        spec.name, spec.each_node = name, target.each_node
        if target.each_node and run_options.cpus is None:
            spec.resources.cpus = 0  # a head usually has none to reserve
        spec.kind = pb.JobSpec.BACKGROUND if background else pb.JobSpec.WAITED
        alone = not (target.many or target.on or target.defines)
        if target.on:
            spec.on.CopyFrom(target.on)
        if target.defines:
            spec.define_actor.CopyFrom(target.defines)
        if target.item_name:
            self._items = request.add_items(target.item_name, target.items)
        elif target.part:
            spec.work.harness = target.harness
            spec.parts.append(target.part)
        else:
            seeded = not target.on and (background or not alone)
            spec.parts.add(seed=derive_seed() if seeded else None)
        if target.many:
            request.note_shared_generators()
        if not code.is_method_call:
            request.add_process_state(random=alone and not (background or target.part))
        if not target.on or target.on.notebook == connection.notebook:
            request.add_setups()
        spec.work.in_jupyter = request.output.in_jupyter
        spec.work.attended = not background and prompts.can_ask()
        spec.work.live_widgets = spec.work.in_jupyter and not (background or target.many)
        returns = spec.work.returns
        returns.variables = alone or bool(only)
        # Parts that each return a variable must not patch one original in turn.
        returns.detached = background or (target.many and bool(only))
        returns.max_fetch = session.current().settings.max_fetch_bytes
        returns.only.extend(only)
        returns.keep.extend(keep)

    def start(self) -> Job[Any]:
        """Returns once the gateway has the job, so that jobs begin in the order of their making."""
        request, connection, spec = self.request, self.request.connection, self.request.spec
        progress = self._upload()
        events = connection.client.submit(spec)
        with progress.link.shown():
            first = next(events)
        # A job that could never run is its own cell's error, and leaves no Job behind.
        refused = len(first.events) == 1 and first.events[0].finished.HasField("fault")
        watcher = JobWatcher(connection, progress, "" if refused else spec.name)
        watcher.begin(first, events)
        if refused:
            connection.release([spec.id])
            raise Results(connection, progress, request.output).failure() or Cancelled()
        return BackgroundJob(
            watcher, spec, many=self.target.many, sent=request.sent, items=self._items
        )

    def wait(self, name: str = "") -> JobResult:
        """Run it and apply its changes. The variable `name` gets the value, as one of them."""
        request, spec = self.request, self.request.spec
        client = request.connection.client
        request.output.hold_last_figures()
        with self._applying, contextlib.closing(request.output):
            progress = self._upload()
            spec.grace = session.current().settings.grace_seconds if client.tunnelled else 0
            wait_for(client, client.submit(spec), progress)
            endings = [progress.endings[index] for index in sorted(progress.endings)]
            try:
                results = Results(request.connection, progress, request.output, self._items)
                if self.target.many:
                    ran = endings or progress.items == 0
                    value: Any = self._apply_parts(results, name if ran else "")
                else:
                    value = self._apply(results, endings[0], name) if endings else None
                error = results.failure()
                if isinstance(error, Cancelled):
                    error = self._interruption(results, error, endings, progress.interrupted)
            except NotSerializable as unloadable:
                request.connection.node_survey.add_likely_cause(unloadable)
                raise
            finally:
                payloads = (one for it in endings if not _is_plain(it) for one in payloads_of(it))
                apart = any(is_apart(piece) for payload in payloads for piece in payload.pieces)
                if apart or any(ending.ray_references for ending in endings):
                    lifetime.release_job(request.connection, spec.id)
            return JobResult(value, error, endings, progress.labels)

    def _upload(self) -> Progress:
        self.request.upload()
        count = len(self._items) if self.target.item_name else None
        return Progress(self.request.spec, self.request.output, count)

    def _open(self, results: Results, ending: pb.Ending) -> shipping.Reply:
        make_ref = ref_maker(self.request.connection.cluster.id)
        if self.request.spec.work.returns.detached:
            return results.open_detached(ending, make_ref, self.request.sent).open()
        return self.request.sent.open(results.open(ending.result, self.request.sent), make_ref)

    def _apply(self, results: Results, ending: pb.Ending, name: str) -> Any:
        if not ending.result.pieces:  # it failed, defined an actor, or has only a plain value
            value = plain.load(ending.result) if ending.result.plain else None
            if ending.kind == pb.Ending.DONE:
                results.show_notes(ending.notes)
                if name and ending.result.plain:
                    results.namespace[name] = value
            return value
        if kept := [f"`{it.name}`" for it in ending.kept if it.key in self.request.sent.kept_keys]:
            self._applying.message += f" On the cluster, {', '.join(kept)} did change."
        reply = self._open(results, ending)
        state = results.open(ending.process_state) if ending.process_state.pieces else []
        reply.load()
        came_home = homecoming_notes(reply.sizes, results.namespace)
        with self._applying.uninterrupted():
            applied = reply.apply()
            process_state.apply_changes(state, results.namespace)
            results.show_notes(came_home + applied.notes + process_state.apply_edits(applied.edits))
            if ending.kind == pb.Ending.DONE:
                results.show_notes(ending.notes)
                if name:
                    results.namespace[name] = applied.value
        return applied.value

    def _apply_parts(self, results: Results, name: str) -> list[Any]:
        returns, variables = self.request.spec.work.returns, {}

        def read(index: int, ending: pb.Ending) -> Any:
            results.show_notes(ending.notes)
            if not ending.result.pieces:
                return plain.load(ending.result) if ending.result.plain else None
            reply = self._open(results, ending)
            if loaded := reply.load():
                variables[index] = loaded
            results.show_notes(reply.notes)
            return reply.value()

        values = results.each(read)
        # A function's kept result is no variable.
        names = [*returns.only, *(() if self.request.spec.work.HasField("call") else returns.keep)]
        lists = results.lists(names, variables)
        with self._applying.uninterrupted():
            results.namespace.update(lists | ({name: values} if name else {}))
        return values

    def _interruption(
        self,
        results: Results,
        cancelled: BaseException,
        endings: Sequence[pb.Ending],
        by_user: bool,
    ) -> KeyboardInterrupt:
        cause, told = (
            "" if by_user else "It was cancelled from outside this notebook.",
            str(cancelled),
        )
        if self.target.many and endings:
            told = f"{told} What had finished by then came back.".strip()
        elif not told:
            came_back = any(ending.HasField("result") for ending in endings)
            told = "All that it had changed by then was kept." if came_back else NONE_APPLIED
        interrupt = KeyboardInterrupt(f"{cause} {told}".strip())
        if stopped := next((ending for ending in endings if ending.HasField("raised")), None):
            interrupt.__traceback__ = results.raised(stopped).__traceback__
        return interrupt
