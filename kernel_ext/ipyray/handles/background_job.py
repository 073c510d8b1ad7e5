"""A Job of the notebook's: a thread follows its events, and its results are read on demand."""

import collections
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from ipyray import session
from ipyray.cells.applying import Applying
from ipyray.cells.failure_text import failure_text
from ipyray.cells.output import CellOutput
from ipyray.cells.progress import Progress
from ipyray.cells.results import Results
from ipyray.handles.job import Job, PartOutcome, seconds_of
from ipyray.handles.ref import ref_maker
from ipyray.session import allocation_warnings, lifetime
from ipyray.session.connection import Connection, in_thread
from ipyray.text import quantities
from ipyray_runtime import shipping
from ipyray_runtime.client.gateway import Events
from ipyray_runtime.errors import ClusterLost, IpyrayError, ObjectLost, RemoteTimeout
from ipyray_runtime.protocol import SILENCE_SECONDS, actions, plain
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.clock import AwakeClock
from ipyray_runtime.shipping import replies

_OUTPUT_PIECES_KEPT = 10_000
# A variable up to this size goes along with a job's result, whose functions may use it.
_GLOBAL_BYTES = 1_000_000


class JobWatcher:
    """What the thread has heard. It does not refer to the Job, which must be collectable."""

    def __init__(self, connection: Connection, progress: Progress, name: str) -> None:
        self.connection = connection
        self.title = name and f"`{name}`"  # of a status line under the job's cell; empty for none
        self.progress = progress
        self.ended = threading.Event()
        self.lost: IpyrayError | None = None
        self.printed: collections.deque[str] = collections.deque(maxlen=_OUTPUT_PIECES_KEPT)
        self.position = 0
        self.order: list[int] = []  # the parts that have ended
        self.heard = threading.Condition()

    @property
    def state(self) -> str:
        finished = self.progress.finished
        if self.lost or (
            finished and (finished.HasField("fault") or finished.HasField("failed_part"))
        ):
            return "failed"
        if finished:
            return "cancelled" if finished.cancelled else "done"
        return "running" if self.progress.started else "queued"

    def begin(self, first: pb.Batch, events: Events) -> None:
        if self.title:
            output, origin = self.progress.output, session.current().origin(self.connection)
            output.record(self.progress.job, origin)
            # Above the output, where it splits no line.
            output.status(f"{self.title}: {self.state}")
        self.take(first)
        (self.follow if self.progress.finished else self.follow_in_thread)(events)

    def take(self, batch: pb.Batch) -> None:
        progress, streams = self.progress, (pb.Output.STDOUT, pb.Output.STDERR)
        self.position = batch.position
        self.printed.extend(
            event.output.text
            for event in batch.events
            if event.output.text and event.output.kind in streams
        )
        progress.take(batch)
        with self.heard:
            self.order += [event.part for event in batch.events if event.HasField("ending")]
            self.heard.notify_all()
        if progress.finished:
            progress.doing = self.state
            if self.title and self.state == "failed":
                progress.output.note(failure_text(progress), pb.Output.STDERR)
        if self.title:
            progress.show_status(progress.output, f"{self.title}: ")

    def follow(self, events: Events | None) -> None:
        try:
            self.lost = None
            events = events or self.connection.client.watch(self.progress.job, self.position)
            with self.progress.link.shown():
                for batch in events:
                    self.take(batch)
        except IpyrayError as error:
            self.lost = error
            if self.title:
                self.progress.output.status(f"{self.title}: {type(error).__name__}: {error}")
        finally:
            self.progress.output.close()
            with self.heard:
                self.ended.set()
                self.heard.notify_all()

    def follow_in_thread(self, events: Events | None) -> None:
        self.ended.clear()
        threading.Thread(target=self.follow, args=(events,), name="ipyray-job", daemon=True).start()

    def kept_keys(self) -> list[str]:
        """Values that the job kept. They go with it unless a Ref has been made."""
        return [kept.key for ending in self.progress.endings.values() for kept in ending.kept]


class BackgroundJob(lifetime.OwningHandle, shipping.KeptHandle, Job[Any]):
    _is_job = True

    def __init__(
        self,
        watcher: JobWatcher,
        spec: pb.JobSpec,
        *,
        many: bool,
        sent: shipping.SentInputs | None = None,
        items: Sequence[object] = (),
    ) -> None:
        self._cluster, self._key = watcher.connection.cluster.id, spec.id
        self._watcher = watcher
        self._name = f"`{spec.name}`" if spec.name else "the job"
        self._label = f"`{spec.name}`: " if spec.name else ""
        self._many = many
        self._unread = bool(spec.name)
        self._listed = [*spec.work.returns.only, *spec.work.returns.keep]
        self._sent = sent
        self._items = items
        self._opened: dict[int, shipping.Detached] = {}
        self._plain: dict[int, Any] = {}
        lifetime.track(self, watcher.kept_keys)
        allocation_warnings.jobs.add(self)
        if sent:
            for key in spec.work.input_jobs:  # or a chain of jobs would hold all its results
                sent.originals.kept.pop(key, None)
            small = [it for it in sent.globals if sent.sizes.get(it, 0) <= _GLOBAL_BYTES]
            if small:
                replies.note_globals(spec.id, sorted(small))

    @property
    def state(self) -> str:
        return self._watcher.state

    @property
    def output(self) -> str:
        return "".join(self._watcher.printed.copy())

    def done(self) -> bool:
        return self._watcher.ended.is_set()

    def cancel(self) -> bool:
        if self._watcher.progress.finished:
            return False
        self._connection().client.steer(pb.Steering(job=self._key, cancel=True))
        with self._results(3 * SILENCE_SECONDS) as results:
            results.show_notes(
                [e.detail for e in self._watcher.progress.endings.values() if e.still_running]
            )
        return self.state == "cancelled"

    def result(self, timeout: quantities.Duration | None = None) -> Any:
        with self._results(seconds_of(timeout)) as results:
            if error := results.failure():
                raise error
            return self._values(results) if self._many else self._values(results)[0]

    def pull(self, timeout: quantities.Duration | None = None) -> None:
        applying = Applying()
        with applying, self._results(seconds_of(timeout)) as results:
            endings = self._watcher.progress.endings
            if self._many:
                done = [
                    i for i, it in endings.items() if it.kind == pb.Ending.DONE and it.result.pieces
                ]
                variables = {part: self._open(results, part).open().load() for part in done}
                lists = results.lists(self._listed, variables)
                with applying.uninterrupted():
                    results.namespace.update(lists)
            elif 0 in endings and endings[0].result.pieces:
                reply = self._open(results, 0).open(self._sent)
                reply.load()
                with applying.uninterrupted():
                    results.show_notes(reply.apply().notes)
            error = results.failure()
        if error:
            raise error

    def results(self, timeout: quantities.Duration | None = None) -> list[Any]:
        with self._results(seconds_of(timeout)) as results:
            return self._values(results)

    def _as_they_end(self, timeout: float | None) -> Iterator[PartOutcome]:
        order, endings = self._watcher.order, self._watcher.progress.endings
        began, given, ended = time.monotonic(), 0, False
        while not ended:
            has_more = functools.partial(lambda count: len(order) > count, given)
            with self._results(timeout, has_more, time.monotonic() - began) as results:
                ended = self._watcher.progress.finished is not None and self.done()
                parts = order[given:]
                given += len(parts)
                parts += [part for part in results.parts() if part not in endings] if ended else []
                read = functools.partial(self._value, results)
                values = [results.outcome(part, read) for part in parts]
            for part, value in zip(parts, values, strict=True):
                failed = part not in endings or endings[part].kind != pb.Ending.DONE
                yield PartOutcome(part, value, failed)

    def __repr__(self) -> str:
        detail = self._watcher.progress.doing if self.state in ("queued", "running") else self.state
        return f"<Job {self._label}{'released' if self._released else detail}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a Job cannot be pickled: use the `.result()` of {self._name} instead")

    def _check_usable(self, connection: Connection) -> None:
        if self._cluster != connection.cluster.id:
            raise ClusterLost(f"{self._name} ran on a cluster that this notebook has left")
        self._connection()

    def _lost(self, connection: Connection) -> ObjectLost:
        return ObjectLost(f"the result of {self._name} is no longer on the cluster")

    def _fetch(self) -> bool:
        watcher = self._watcher
        if self._released or watcher.lost or not watcher.progress.finished:
            return False
        endings = watcher.progress.endings
        parts = [it for it in endings if endings[it].result.pieces and it not in self._opened]
        if parts:
            with self._results(None) as results:
                for part in parts:
                    self._open(results, part)
        return bool(parts)

    def _mark_released(self) -> None:
        super()._mark_released()
        self._sent, self._items, self._opened, self._plain = None, (), {}, {}

    def _connection(self) -> Connection:
        if self._released:
            raise ObjectLost(f"{self._name} was freed when its last variable was deleted")
        return session.current().connection_to(self._cluster, self._name)

    @contextlib.contextmanager
    def _results(
        self, timeout: float | None, enough: Callable[[], bool] = bool, waited: float = 0
    ) -> Iterator[Results]:
        """Once the job has ended, or there is `enough`. Of the timeout, `waited` is used up."""
        watcher = self._watcher
        if watcher.lost or self._released:
            watcher.connection = self._connection()  # the network may have healed
            watcher.follow_in_thread(None)
        with contextlib.closing(CellOutput()) as output:
            self._wait(output, timeout, enough, waited)
            if lost := watcher.lost:
                raise type(lost)(*lost.args)
            if self._unread and self.done():
                self._unread = False
                # Not waited for: a result that has arrived can be read without the cluster.
                in_thread(lambda: watcher.connection.client.act(actions.mark_read(job=self._key)))
            joined = session.current().joined(self._cluster)
            yield Results(joined or watcher.connection, watcher.progress, output, self._items)

    def _wait(
        self, output: CellOutput, timeout: float | None, enough: Callable[[], bool], waited: float
    ) -> None:
        watcher, clock = self._watcher, AwakeClock()
        began = clock()
        deadline = began - waited + (float("inf") if timeout is None else timeout)

        def wait(seconds: float) -> bool:
            with watcher.heard:
                return watcher.heard.wait_for(lambda: self.done() or enough(), seconds)

        try:
            while not wait(max(0, min(0.2, deadline - clock()))):
                if clock() >= deadline:
                    raise RemoteTimeout(
                        f"{self._name} did not end in {timeout:g} s. "
                        f"It goes on: {watcher.progress.doing}."
                    )
                if clock() - began >= session.current().settings.status_after:
                    watcher.progress.show_status(output, f"waiting for {self._name}: ")
        finally:
            output.clear_status()

    def _open(self, results: Results, part: int) -> shipping.Detached:
        if part not in self._opened:
            ending = self._watcher.progress.endings[part]
            self._opened[part] = results.open_detached(ending, ref_maker(self._cluster), self._sent)
            results.show_notes([*self._opened[part].notes, *ending.notes])
        return self._opened[part]

    def _values(self, results: Results) -> list[Any]:
        return results.each(functools.partial(self._value, results))

    def _value(self, results: Results, part: int, ending: pb.Ending) -> Any:
        if not ending.result.plain:
            return self._open(results, part).value
        if part not in self._plain:
            self._plain[part] = plain.load(ending.result)
            results.show_notes(ending.notes)
        return self._plain[part]
