"""A sweep's loop: it carries events to the conductor, commits, and then acts on the orders."""

import base64
import collections
import contextlib
import json
import time
import traceback
from typing import Any

from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps import inputs, transcripts
from ipyray_runtime.sweeps.conductor import Conductor, Orders, Outcome
from ipyray_runtime.sweeps.feed import Delivery, Feed, outcome_of
from ipyray_runtime.sweeps.files import Files
from ipyray_runtime.sweeps.host import Command, Link
from ipyray_runtime.sweeps.importance import Importance
from ipyray_runtime.sweeps.journal import Writer
from ipyray_runtime.sweeps.publisher import PAUSE_SECONDS, Publisher
from ipyray_runtime.sweeps.runs import Run
from ipyray_runtime.sweeps.search import Search

_MOST_PER_ROUND = 64
_RECOUNT_SECONDS = 2.0


def drive(run: Run, link: Link) -> None:
    command = link.take(None)
    with contextlib.closing(Writer(run)) as writer:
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
    def __init__(self, writer: Writer, link: Link, job: pb.JobSpec | None) -> None:
        self._run = writer.run
        self._writer = writer
        self._link = link
        own = inputs.search_objects(writer.run)
        link.reusable &= not own
        search = Search(writer, **own)
        self._conductor = Conductor(writer, search)
        self._files = Files(writer.run, writer.ledger)
        self._importance = Importance(writer.ledger, search)
        self._publisher = Publisher(writer, link)
        self._feed = Feed(writer.run, link, job, uploaded=True) if job else None
        self._answers: list[tuple[Command, Any]] = []
        self._recount_at = 0.0

    def run(self, item: Any) -> None:
        conductor = self._conductor
        while True:
            for _ in range(_MOST_PER_ROUND):
                self._handle(item)
                if (item := self._link.take(0)) is None:
                    break
            self._round()
            if conductor.goal != "running" and not conductor.out and item is None:
                return
            item = item or self._link.take(0 if conductor.wants_more() else PAUSE_SECONDS)

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def _round(self) -> None:
        conductor = self._conductor
        if conductor.goal == "running":
            self._feed = self._feed or Feed(
                self._run, self._link, inputs.job_of(self._run), uploaded=False
            )
            self._recount_slots(self._feed)
        conductor.advance(time.time())
        at_rest = conductor.goal != "running" and not conductor.out
        if importance := self._importance.final() if at_rest else self._importance.poll():
            self._writer.note("sweep", {"importance": importance})
        self._writer.commit()
        orders, conductor.orders = conductor.orders, Orders()
        if self._feed:
            self._carry_out(orders, self._feed)
        self._files.discard(orders.discard)
        self._publisher.publish(at_once=at_rest or bool(self._answers))
        while self._answers:
            self._link.answer(*self._answers.pop(0))

    def _carry_out(self, orders: Orders, feed: Feed) -> None:
        for brief in orders.launch:
            brief.folder = str(self._run.folder)
            brief.stored, brief.resources = self._files.shared, feed.needs
            feed.launch(brief)
        for number in orders.cancel:
            feed.cancel(number)
        try:
            feed.flush()
        except IpyrayError as error:
            self._link.inbox.put(Delivery(feed, error))

    def _recount_slots(self, feed: Feed) -> None:
        if time.monotonic() < self._recount_at:
            return
        self._recount_at = time.monotonic() + _RECOUNT_SECONDS
        nodes = [
            row["resources"] for row in self._link.client.rows("nodes") if row["state"] != "dead"
        ]
        needs: collections.Counter[str] = collections.Counter()
        if bundles := self._writer.ledger.status.bundles:
            # A trial's bundles may lie on several nodes.
            nodes = [{key: sum(n.get(key, 0) for n in nodes) for b in bundles for key in b}]
        for bundle in bundles or [feed.needs or {"CPU": 1}]:
            needs.update(bundle)
        fits = (min(n.get(key, 0) / each for key, each in (+needs).items()) for n in nodes)
        self._conductor.slots = max(1, sum(int(count + 1e-9) for count in fits))

    def _handle(self, item: Any) -> None:
        if isinstance(item, Command):
            try:
                self._answers.append((item, self._obey(item)))
            except IpyrayError as error:
                self._answers.append((item, error))
        elif isinstance(item, Delivery) and item.feed is self._feed:
            if isinstance(item.batch, IpyrayError):
                self._job_ended(item.feed, type(item.batch).__name__, str(item.batch))
            else:
                for event in item.batch.events:
                    self._take(event, item.feed)
                item.feed.position = item.batch.position

    def _obey(self, command: Command) -> Any:
        conductor, arguments = self._conductor, command.arguments
        match command.name:
            case "start":
                conductor.configure(arguments["settings"])
                conductor.resume()
            case "resume":
                conductor.resume()
            case "recover" if conductor.was_running:
                conductor.resume()
            case "pause":
                conductor.halt("paused", arguments.get("detail", ""))
            case "stop":
                conductor.halt("stopped")
            case "add":
                conductor.add(arguments["count"])
            case "enqueue":
                return conductor.enqueue(arguments["config"])
            case "stop_trial":
                conductor.stop_trial(arguments["trial"])
        return None

    def _take(self, event: pb.Event, feed: Feed) -> None:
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
            self._conductor.started(number, time.time())
        elif what == "ending":
            feed.ended(event.part)
            self._conductor.ended(number, outcome_of(event.ending), time.time())
        elif what == "output":
            transcripts.append(self._run, number, event.output)

    def _hear(self, number: int, part: int, message: pb.Message, feed: Feed) -> None:
        conductor = self._conductor
        if message.topic == "put":
            if not self._files.put(number, message.body):
                feed.tell(part, b"")
            return
        body = json.loads(message.body)
        match message.topic:
            case "report":
                go = conductor.reported(number, body, time.time())
                if body["wait"]:
                    feed.tell(part, json.dumps({"go": go}).encode())
            case "ask":
                feed.tell(part, json.dumps(conductor.dealer.ask(number, body)).encode())
            case "chose":
                conductor.dealer.chose(number, body)
            case "get":
                feed.tell(part, self._files.get(body["file"], body["offset"]))
            case "end":
                if "bundles" in body:
                    self._recount_at = 0.0
                conductor.left(number, body)

    def _job_ended(self, feed: Feed, error_class: str, message: str) -> None:
        """The job is gone, with whatever it was running: refused, cancelled by hand, or lost."""
        fault = [error_class, message] if error_class else None
        self._conductor.halt("paused", message or "its job was cancelled", fault)
        for number in sorted(self._conductor.out, reverse=True):
            self._conductor.ended(number, Outcome("cancelled"), time.time())
        feed.close()
        self._feed = None


def _search_failed(run: Run, error: Exception) -> IpyrayError:
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if "ipyray_runtime" not in f.filename
    ]
    traceback.print_exception(error)
    return SweepFailed(
        f"sweep `{run.manifest.name}` is paused, because its sampler or pruner failed with "
        f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames[-3:]))}".rstrip()
    )
