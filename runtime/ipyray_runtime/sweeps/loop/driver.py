"""A sweep's loop: it carries events to the scheduler, commits, and then acts on the orders."""

import base64
import collections
import contextlib
import json
import time
import traceback
from typing import Any

from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.loop.importance import Importance
from ipyray_runtime.sweeps.loop.process import Command, GatewayPipe
from ipyray_runtime.sweeps.loop.publisher import PAUSE_SECONDS, Publisher
from ipyray_runtime.sweeps.loop.scheduler import Orders, SweepScheduler, TrialOutcome
from ipyray_runtime.sweeps.loop.search import Search
from ipyray_runtime.sweeps.loop.trial_job import TrialEvents, TrialJob, outcome_of
from ipyray_runtime.sweeps.store import inputs, transcripts
from ipyray_runtime.sweeps.store.files import Files
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.store.runs import SweepRun

_MOST_PER_ROUND = 64
_RECOUNT_SECONDS = 2.0


def drive(run: SweepRun, link: GatewayPipe) -> None:
    command = link.take(None)
    with contextlib.closing(JournalWriter(run)) as writer:
        job = pb.JobSpec.FromString(base64.b64decode(command.job)) if command.job else None
        if job and job.HasField("work"):
            inputs.save(link.client, run, job, base64.b64decode(command.search))
        elif job:
            inputs.amend(run, job)
            job = None
        try:
            with contextlib.closing(_Driver(writer, link, job)) as driver:
                driver.run(command)
        except (IpyrayError, OSError):
            raise
        except Exception as error:
            raise _search_failed(run, error) from None


class _Driver:
    def __init__(self, writer: JournalWriter, link: GatewayPipe, job: pb.JobSpec | None) -> None:
        self._run = writer.run
        self._writer = writer
        self._link = link
        own = inputs.search_objects(writer.run)
        link.reusable &= not own
        search = Search(writer, **own)
        self._scheduler = SweepScheduler(writer, search)
        self._files = Files(writer.run, writer.run_state)
        self._importance = Importance(writer.run_state, search)
        self._publisher = Publisher(writer, link)
        self._feed = TrialJob(writer.run, link, job, uploaded=True) if job else None
        self._answers: list[tuple[Command, Any]] = []
        self._recount_at = 0.0

    def run(self, item: Any) -> None:
        scheduler = self._scheduler
        while True:
            for _ in range(_MOST_PER_ROUND):
                self._handle(item)
                if (item := self._link.take(0)) is None:
                    break
            self._round()
            if scheduler.goal != "running" and not scheduler.out and item is None:
                return
            item = item or self._link.take(0 if scheduler.wants_more() else PAUSE_SECONDS)

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def _round(self) -> None:
        scheduler = self._scheduler
        if scheduler.goal == "running":
            self._feed = self._feed or TrialJob(
                self._run, self._link, inputs.job_of(self._run), uploaded=False
            )
            self._recount_slots(self._feed)
        scheduler.advance(time.time())
        at_rest = scheduler.goal != "running" and not scheduler.out
        if importance := self._importance.final() if at_rest else self._importance.poll():
            self._writer.note("sweep", {"importance": importance})
        self._writer.commit()
        orders, scheduler.orders = scheduler.orders, Orders()
        if self._feed:
            self._carry_out(orders, self._feed)
        self._files.discard(orders.discard)
        self._publisher.publish(at_once=at_rest or bool(self._answers))
        while self._answers:
            self._link.answer(*self._answers.pop(0))

    def _carry_out(self, orders: Orders, feed: TrialJob) -> None:
        for trial_spec in orders.launch:
            trial_spec.folder = str(self._run.folder)
            trial_spec.stored, trial_spec.resources = self._files.shared, feed.needs
            feed.launch(trial_spec)
        for number in orders.cancel:
            feed.cancel(number)
        try:
            feed.flush()
        except IpyrayError as error:
            self._link.inbox.put(TrialEvents(feed, error))

    def _recount_slots(self, feed: TrialJob) -> None:
        if time.monotonic() < self._recount_at:
            return
        self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        nodes = [
            row["resources"] for row in self._link.client.rows("nodes") if row["state"] != "dead"
        ]
        needs: collections.Counter[str] = collections.Counter()
        if bundles := self._writer.run_state.status.bundles:
            # A trial's bundles may lie on several nodes.
            nodes = [{key: sum(n.get(key, 0) for n in nodes) for b in bundles for key in b}]
        for bundle in bundles or [feed.needs or {"CPU": 1}]:
            needs.update(bundle)
        fits = (min(n.get(key, 0) / each for key, each in (+needs).items()) for n in nodes)
        self._scheduler.slots = max(1, sum(int(count + 1e-9) for count in fits))

    def _handle(self, item: Any) -> None:
        if isinstance(item, Command):
            try:
                self._answers.append((item, self._obey(item)))
            except IpyrayError as error:
                self._answers.append((item, error))
        elif isinstance(item, TrialEvents) and item.feed is self._feed:
            if isinstance(item.batch, IpyrayError):
                self._job_ended(item.feed, type(item.batch).__name__, str(item.batch))
            else:
                for event in item.batch.events:
                    self._take(event, item.feed)
                item.feed.position = item.batch.position

    def _obey(self, command: Command) -> Any:
        scheduler, arguments = self._scheduler, command.arguments
        match command.name:
            case "start":
                scheduler.configure(arguments["settings"])
                scheduler.resume()
            case "resume":
                scheduler.resume()
            case "recover" if scheduler.was_running:
                scheduler.resume()
            case "pause":
                scheduler.halt("paused", arguments.get("detail", ""))
            case "stop":
                scheduler.halt("stopped")
            case "add":
                scheduler.add(arguments["count"])
            case "enqueue":
                return scheduler.enqueue(arguments["config"])
            case "stop_trial":
                scheduler.stop_trial(arguments["trial"])
        return None

    def _take(self, event: pb.Event, feed: TrialJob) -> None:
        what = event.WhichOneof("what")
        number = feed.trial_of.get(event.part)
        if what == "finished":
            fault = event.finished.fault
            self._job_ended(feed, fault.error, fault.message)
        elif what == "waiting":
            self._publisher.waiting_for = event.waiting
        elif what == "notice":
            self._link.send(notice=event.notice)
        elif number is None:
            return
        elif what == "message":
            self._hear(number, event.part, event.message, feed)
        elif what == "started":
            self._publisher.waiting_for = ""
            self._scheduler.started(number, time.time())
        elif what == "ending":
            feed.ended(event.part)
            self._scheduler.ended(number, outcome_of(event.ending), time.time())
        elif what == "output":
            transcripts.append(self._run, number, event.output)

    def _hear(self, number: int, part: int, message: pb.Message, feed: TrialJob) -> None:
        scheduler = self._scheduler
        if message.topic == "put":
            if not self._files.put(number, message.body):
                feed.tell(part, b"")
            return
        body = json.loads(message.body)
        match message.topic:
            case "report":
                go = scheduler.reported(number, body, time.time())
                if body["wait"]:
                    feed.tell(part, json.dumps({"go": go}).encode())
            case "ask":
                feed.tell(part, json.dumps(scheduler.suggester.ask(number, body)).encode())
            case "chose":
                scheduler.suggester.chose(number, body)
            case "get":
                feed.tell(part, self._files.get(body["file"], body["offset"]))
            case "end":
                if "bundles" in body:
                    self._recount_at = 0.0
                scheduler.left(number, body)

    def _job_ended(self, feed: TrialJob, error_class: str, message: str) -> None:
        """The job is gone, with whatever it was running: refused, cancelled by hand, or lost."""
        fault = [error_class, message] if error_class else None
        self._scheduler.halt("paused", message or "its job was cancelled", fault)
        for number in sorted(self._scheduler.out, reverse=True):
            self._scheduler.ended(number, TrialOutcome("cancelled"), time.time())
        feed.close()
        self._feed = None


def _search_failed(run: SweepRun, error: Exception) -> IpyrayError:
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if "ipyray_runtime" not in f.filename
    ]
    traceback.print_exception(error)
    return SweepFailed(
        f"sweep `{run.manifest.name}` is paused, because its sampler or pruner failed with "
        f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames[-3:]))}".rstrip()
    )
