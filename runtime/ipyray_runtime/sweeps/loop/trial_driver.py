"""The loop of a sweep whose trials ipyray schedules itself, each as a part of the job."""

import json
import time
import traceback

from ipyray_runtime.engine import resources
from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.log import logger
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.sweeps.loop.driver import LoopDriver
from ipyray_runtime.sweeps.loop.failures import TrialOutcome, outcome_of
from ipyray_runtime.sweeps.loop.pipe import GatewayPipe
from ipyray_runtime.sweeps.loop.scheduler import SweepScheduler
from ipyray_runtime.sweeps.loop.search import Search, SearchError
from ipyray_runtime.sweeps.loop.trial_job import TrialJob
from ipyray_runtime.sweeps.store import inputs, transcripts
from ipyray_runtime.sweeps.store.journal import JournalWriter

_RECOUNT_SECONDS = 2.0


def drive(writer: JournalWriter, pipe: GatewayPipe, command: spb.SweepCommand) -> None:
    try:
        _TrialDriver(writer, pipe, command.job).run(command)
    except SearchError as failure:
        error = failure.__cause__ or failure
        logger.exception("the sampler or pruner of %s failed", command.run)
        pipe.note_error(type(error).__name__, str(error))
        stack = traceback.extract_tb(error.__traceback__)
        frames = traceback.format_list([f for f in stack if "ipyray_runtime" not in f.filename])
        raise SweepFailed(
            f"sweep `{writer.run.manifest.name}` is paused, because its sampler or pruner failed "
            f"with {type(error).__name__}: {error}\n{''.join(frames[-3:])}".rstrip()
        ) from None


class _TrialDriver(LoopDriver[SweepScheduler]):
    def __init__(self, writer: JournalWriter, pipe: GatewayPipe, job: pb.JobSpec) -> None:
        own = inputs.search_objects(writer.run)
        pipe.reusable &= not own
        super().__init__(writer, pipe, SweepScheduler(writer, Search(writer, **own)))
        self._job = TrialJob(writer.run, pipe, job) if job.HasField("work") else None
        self._recount_at = 0.0

    def _advance(self) -> bool:
        scheduler = self._recorder
        if scheduler.goal == "running":
            self._job = self._job or TrialJob(self._run, self._pipe)
            self._recount_slots(self._job)
        scheduler.advance(time.time())
        while scheduler.notices.unsent:
            notice = scheduler.notices.unsent.pop(0)  # A file's name need not be valid text.
            self._pipe.send(spb.LoopMessage(notice=notice.encode(errors="replace").decode()))
        to_launch, to_cancel = scheduler.take_decisions()
        if job := self._job:
            for spec in to_launch:
                spec.folder, spec.stored = str(self._run.folder), self._files.shared
                spec.resources = resources.demand_of(job.spec.resources)
                job.launch(spec.number, spec.run_seed, spec.encoded(), spec.bundles)
            for number in to_cancel:
                job.cancel(number)
        return scheduler.goal == "running" or bool(scheduler.launched)

    def _has_work_now(self) -> bool:
        return self._recorder.wants_more()

    def _recount_slots(self, job: TrialJob) -> None:
        if time.monotonic() < self._recount_at:
            return
        self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        rows = self._pipe.client.rows("nodes")
        nodes = [row["resources"] for row in rows if row["state"] != "dead"]
        demand = resources.demand_of(job.spec.resources)
        if bundles := self._writer.run_state.status.bundles:  # They may lie on several nodes.
            demand, nodes = resources.add_up(bundles), [resources.add_up(nodes)]
        self._recorder.slots = max(1, resources.copies_that_fit(demand, nodes))

    def _take(self, event: pb.Event, job: TrialJob) -> None:
        what = event.WhichOneof("what")
        number = job.trial_of.get(event.part)
        if what == "waiting":
            self._publisher.waiting_for = event.waiting
        elif what == "notice":
            self._pipe.send(spb.LoopMessage(notice=event.notice))
        elif number is None:
            return
        elif what == "message":
            self._hear(number, event.part, event.message, job)
        elif what == "started":
            self._publisher.waiting_for = ""
            self._recorder.started(number, time.time())
        elif what == "ending":
            job.ended(event.part)
            self._pipe.note_error(event.ending.raised.type_name, event.ending.raised.message)
            if event.ending.notes:
                self._recorder.ending(number, {"notes": list(event.ending.notes)})
            self._recorder.ended(number, outcome_of(event.ending), time.time())
        elif what == "output":
            transcripts.append(self._run, number, event.output)

    def _hear(self, number: int, part: int, message: pb.Message, job: TrialJob) -> None:
        scheduler, body = self._recorder, json.loads(message.body)
        match message.topic:
            case "report":
                go = scheduler.reported(number, body, time.time())
                if body["wait"]:
                    job.tell(part, json.dumps({"go": go}).encode())
            case "ask":
                job.tell(part, json.dumps(scheduler.suggester.ask(number, body)).encode())
            case "optuna":
                job.tell(part, json.dumps(scheduler.call_optuna(number, body)).encode())
            case "chose":
                scheduler.suggester.chose(number, body)
            case "get":
                job.tell(part, self._files.get(body["file"], body["offset"]))
            case "end":
                if "bundles" in body:
                    self._recount_at = 0.0
                scheduler.ending(number, body)
            case "used":
                scheduler.used(number, body)

    def _job_ended(self, error: IpyrayError | None) -> None:
        self._recorder.halt("paused", str(error or "its job was cancelled"), error)
        for number in sorted(self._recorder.launched, reverse=True):
            self._recorder.ended(number, TrialOutcome("cancelled"), time.time())
        self._close_job()
