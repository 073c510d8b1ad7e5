"""A sweep's loop. Each round takes commands and events, commits their records, and then acts."""

import abc
import json
from typing import Any, Generic, TypeVar

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.protocol.faults import to_error, to_fault
from ipyray_runtime.sweeps.loop.importance import Importance
from ipyray_runtime.sweeps.loop.pipe import GatewayPipe
from ipyray_runtime.sweeps.loop.publisher import PAUSE_SECONDS, Publisher
from ipyray_runtime.sweeps.loop.recorder import RunRecorder
from ipyray_runtime.sweeps.loop.trial_job import TrialEvents, TrialJob
from ipyray_runtime.sweeps.store.files import Files
from ipyray_runtime.sweeps.store.journal import JournalWriter

Recorder = TypeVar("Recorder", bound=RunRecorder)
_MOST_PER_ROUND = 64


class LoopDriver(abc.ABC, Generic[Recorder]):
    """All the I/O around a recorder, whose work runs in one open job at a time."""

    def __init__(self, writer: JournalWriter, pipe: GatewayPipe, recorder: Recorder) -> None:
        self._run = writer.run
        self._writer = writer
        self._pipe = pipe
        self._recorder = recorder
        self._files = Files(writer.run, writer.run_state)
        self._importance = Importance(writer.run_state)
        self._publisher = Publisher(writer, pipe)
        self._job: TrialJob | None = None

    def run(self, item: Any) -> None:
        try:
            while True:
                self._handle(item)
                for _ in range(_MOST_PER_ROUND):
                    if (item := self._pipe.take(0)) is None:
                        break
                    self._handle(item)
                idle = not self._advance()
                self._commit(idle)
                item = self._pipe.take(0 if idle or self._has_work_now() else PAUSE_SECONDS)
                if idle and item is None:
                    return
        finally:
            self._close_job()

    @abc.abstractmethod
    def _advance(self) -> bool:
        """Decide what the job is told after this round's commit. False once nothing runs."""

    @abc.abstractmethod
    def _take(self, event: pb.Event, job: TrialJob) -> None: ...

    @abc.abstractmethod
    def _job_ended(self, error: IpyrayError | None) -> None:
        """The job is gone, with whatever it was running: refused, cancelled by hand, or lost."""

    def _has_work_now(self) -> bool:
        return False

    def _close_job(self) -> None:
        if self._job:
            self._job.close()
        self._job = None

    def _commit(self, idle: bool) -> None:
        if importance := self._importance.final() if idle else self._importance.poll():
            self._writer.note("sweep", {"importance": importance})
        self._writer.commit()
        if self._job:
            self._job.flush()
        self._files.discard(self._recorder.to_discard)
        self._recorder.to_discard.clear()
        self._publisher.publish(at_once=idle or bool(self._pipe.answers))
        self._pipe.send_answers()

    def _handle(self, item: Any) -> None:
        if isinstance(item, spb.SweepCommand):
            try:
                self._obey(item, self._pipe.answers[-1])
            except IpyrayError as error:
                self._pipe.answers[-1].fault.CopyFrom(to_fault(error))
        elif isinstance(item, TrialEvents) and item.job is self._job:
            if isinstance(item.batch, IpyrayError):
                self._job_ended(item.batch)
                return
            for event in item.batch.events:
                if self._job:
                    self._dispatch(event, self._job)
            item.job.position = item.batch.position

    def _dispatch(self, event: pb.Event, job: TrialJob) -> None:
        if event.HasField("finished"):
            fault = event.finished.fault
            self._job_ended(to_error(fault) if fault.error else None)
        elif event.message.topic != "put" or event.part not in job.trial_of:
            self._take(event, job)
        elif not self._files.put(job.trial_of[event.part], event.message.body):
            job.tell(event.part, b"")

    def _obey(self, command: spb.SweepCommand, answer: spb.LoopMessage) -> None:
        recorder, trials = self._recorder, self._writer.run_state.trials
        match command.kind:
            case command.START:
                settings = json.loads(command.settings)
                recorder.note_variables(settings.pop("variables_read", []))
                recorder.configure(settings)
                recorder.resume()
            case command.RESUME:
                recorder.resume()
            case command.RECOVER if recorder.was_running:
                recorder.resume()
            case command.PAUSE:
                recorder.halt("paused", command.detail)
            case command.STOP:
                recorder.halt("stopped")
            case command.ADD:
                recorder.add(command.count)
            case command.RETRY:
                recorder.retry()
            case command.ENQUEUE:
                answer.trial = recorder.enqueue(json.loads(command.config))
            case command.STOP_TRIAL if 0 <= command.trial < len(trials):
                recorder.stop_trial(trials[command.trial])
            case command.STOP_TRIAL:
                raise IpyrayError(f"sweep `{self._run.manifest.name}` has no trial {command.trial}")
