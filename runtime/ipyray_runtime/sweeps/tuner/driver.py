"""The loop of a `--tuner` sweep: one long part of an open job, whose messages fill the journal."""

import base64
import contextlib
import json
import time
from dataclasses import dataclass
from typing import Any, cast

from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.sweeps.loop.importance import Importance
from ipyray_runtime.sweeps.loop.process import Command, GatewayPipe
from ipyray_runtime.sweeps.loop.publisher import PAUSE_SECONDS, Publisher
from ipyray_runtime.sweeps.loop.trial_job import TrialEvents, TrialJob, outcome_of
from ipyray_runtime.sweeps.store import inputs, transcripts
from ipyray_runtime.sweeps.store.files import Files
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.store.run_state import SweepState
from ipyray_runtime.sweeps.store.runs import SweepRun
from ipyray_runtime.sweeps.trial_spec import TrialSpec
from ipyray_runtime.sweeps.tuner.recorder import TunerRecorder

_MOST_PER_ROUND = 64
# For Tune to save its state and end its trials. Then its controller is killed.
_HALT_SECONDS = 12.0
_STARTING = "starting Ray Tune's controller"
_CANNOT = {
    "add": "it fixes their number at the start. Raise TuneConfig(num_samples=...) for a new run",
    "enqueue": "its searcher chooses every config. Give the searcher points_to_evaluate=[...]",
}


def drive(run: SweepRun, link: GatewayPipe) -> None:
    command = link.take(None)
    with contextlib.closing(JournalWriter(run)) as writer:
        job = pb.JobSpec.FromString(base64.b64decode(command.job))
        if job.HasField("work"):
            inputs.save(link.client, run, job, b"")
        elif command.job:
            inputs.amend(run, job)
        with contextlib.closing(_Driver(writer, link)) as driver:
            driver.run(command)


@dataclass
class _Start:
    """Stands in for a trial's Trial spec."""

    run_seed: int
    trial_spec: dict[str, Any]
    number = 0
    bundles = ()

    def encoded(self) -> bytes:
        return json.dumps(self.trial_spec).encode()


class _Driver:
    def __init__(self, writer: JournalWriter, link: GatewayPipe) -> None:
        self._writer = writer
        self._run_state = writer.run_state
        self._link = link
        self._book = TunerRecorder(writer)
        self._files = Files(writer.run, writer.run_state)
        self._publisher = Publisher(writer, link)
        self._importance: Importance | None = None
        self._feed: TrialJob | None = None
        self._answers: list[tuple[Command, Any]] = []
        self._was_running = self._run_state.status.state == "running"
        self._goal: SweepState = "paused" if self._was_running else self._run_state.status.state
        self._began = False  # Tune's controller is at work
        self._kill_at: float | None = None
        self._again = False  # It was resumed while it was pausing.
        self._last_words = ""

    def run(self, item: Any) -> None:
        while True:
            for _ in range(_MOST_PER_ROUND):
                self._handle(item)
                if (item := self._link.take(0)) is None:
                    break
            self._round()
            if self._feed is None and item is None:
                return
            item = item or self._link.take(PAUSE_SECONDS)

    def close(self) -> None:
        if self._feed:
            self._feed.close()
        self._feed, self._began, self._kill_at = None, False, None

    def _round(self) -> None:
        if self._feed and self._kill_at is not None and time.monotonic() >= self._kill_at:
            self._kill_at = None
            self._feed.cancel(0)
        if self._feed is None:
            self._rest_or_start()
        if self._book.search:
            estimator = self._importance or Importance(self._run_state, self._book.search)
            self._importance = estimator
            if importance := estimator.poll() if self._feed else estimator.final():
                self._writer.note("sweep", {"importance": importance})
        self._writer.commit()
        if self._feed:
            try:
                self._feed.flush()
            except IpyrayError as error:
                self._link.inbox.put(TrialEvents(self._feed, error))
        self._files.discard(self._book.discard)
        self._book.discard.clear()
        self._publisher.publish(at_once=self._feed is None or bool(self._answers))
        while self._answers:
            self._link.answer(*self._answers.pop(0))

    def _rest_or_start(self) -> None:
        run_state, run = self._run_state, self._writer.run
        self._book.interrupt(
            "paused" if self._goal in ("paused", "running") else "stopped", time.time()
        )
        if self._again:
            self._again = False
            self._resume()
        if self._goal != "running":
            drawn = {"samples": len(run_state.trials), "extra": 0} if self._goal == "done" else {}
            if run_state.status.state != self._goal:
                self._writer.note("sweep", {"state": self._goal, **drawn})
            return
        job = inputs.job_of(run)
        job.ClearField("resources")  # Tune's trials reserve their own.
        trial_spec = {
            "metric": run_state.manifest.metric,
            "mode": run_state.manifest.mode,
            "folder": str(run.folder),
            "experiment": run_state.status.experiment,
            "finished": [trial.tune_id for trial in run_state.trials if trial.finished],
        }
        # After a break Tune draws on, and must not draw its first configs over again.
        seed = (run_state.manifest.seed + len(run_state.trials)) % 2**32
        self._feed = TrialJob(run, self._link, job, uploaded=False)
        self._feed.launch(cast(TrialSpec, _Start(seed, trial_spec)), label="Ray Tune's controller")
        self._publisher.waiting_for, self._kill_at = _STARTING, None

    def _handle(self, item: Any) -> None:
        if isinstance(item, Command):
            try:
                self._obey(item.name, item.arguments)
                self._answers.append((item, None))
            except IpyrayError as error:
                self._answers.append((item, error))
        elif isinstance(item, TrialEvents) and item.feed is self._feed:
            if isinstance(item.batch, IpyrayError):
                self._lost(type(item.batch).__name__, str(item.batch))
                return
            for event in item.batch.events:
                if self._feed:
                    self._take(event, self._feed)
            item.feed.position = item.batch.position

    def _obey(self, name: str, arguments: dict[str, Any]) -> None:
        if name in _CANNOT:
            raise IpyrayError(
                f"sweep `{self._run_state.manifest.name}` is run by Ray Tune, which cannot {name} "
                f"trials: {_CANNOT[name]}."
            )
        if name == "start":
            settings = arguments["settings"]
            self._writer.note(
                "sweep", {k: settings[k] for k in {"owner", "placement"} & {*settings}}
            )
        if name in ("start", "resume") or (name == "recover" and self._was_running):
            self._resume()
        elif name in ("pause", "stop"):
            self._again = False
            self._halt("paused" if name == "pause" else "stopped", arguments.get("detail", ""))
        elif name == "stop_trial":
            number = arguments["trial"]
            if not 0 <= number < len(self._run_state.trials):
                raise IpyrayError(f"sweep `{self._run_state.manifest.name}` has no trial {number}")
            trial = self._run_state.trials[number]
            self._book.stop(trial, time.time())
            self._order(stop=trial.tune_id)

    def _resume(self) -> None:
        if self._goal in ("running", "done"):
            return
        if self._feed:
            self._again = True
            return
        forgiven = self._run_state.status.forgiven or self._goal == "failed"
        self._goal = "running"
        fields = {"state": "running", "detail": "", "fault": None, "forgiven": forgiven}
        self._writer.note("sweep", fields)

    def _halt(self, goal: SweepState, detail: str = "", fault: list[str] | None = None) -> None:
        if self._goal != "running" and not (self._goal == "paused" and goal == "stopped"):
            return
        self._goal = goal
        self._writer.note("sweep", {"detail": detail, "fault": fault})
        self._order(halt=True)
        self._kill_at = self._kill_at or time.monotonic() + _HALT_SECONDS * self._began

    def _order(self, **order: Any) -> None:
        if self._feed and self._feed.position:
            self._feed.tell(0, json.dumps(order).encode())

    def _take(self, event: pb.Event, feed: TrialJob) -> None:
        match event.WhichOneof("what"):
            case "message" if event.message.topic == "put":
                if not self._files.put(0, event.message.body):
                    feed.tell(0, b"")
            case "message":
                self._hear(event.message.topic, json.loads(event.message.body))
            case "output" if event.output.kind == pb.Output.STDERR:
                self._last_words = (self._last_words + event.output.text)[-1500:]
            case "output" if event.output.kind == pb.Output.STDOUT and event.output.text.strip():
                self._link.send(notice=event.output.text.strip()[-2000:])
            case "waiting":
                self._publisher.waiting_for = event.waiting or _STARTING
            case "ending":
                outcome = outcome_of(event.ending)
                self._lost(outcome.error_class, outcome.message)
            case "finished":
                self._lost(event.finished.fault.error, event.finished.fault.message)

    def _hear(self, topic: str, news: dict[str, Any]) -> None:
        book, name = self._book, self._run_state.manifest.name
        match topic:
            case "began":
                self._began, self._publisher.waiting_for = True, ""
                book.began(news, time.time())
            case "trial":
                book.changed(news, time.time())
                if message := book.hopeless:
                    book.hopeless = ""
                    self._halt("failed", message.splitlines()[0], ["SweepFailed", message])
            case "report":
                book.reported(news)
            case "output":
                output = pb.Output(kind=pb.Output.STDOUT, text=news["text"])
                transcripts.append(self._writer.run, book.number_of(news["id"]), output)
            case "waiting":
                self._publisher.waiting_for = news["text"]
            case "ended" if fault := news.get("fault"):
                goal: SweepState = "failed" if fault[0] == "SweepFailed" else "paused"
                message = f"sweep `{name}` has stopped: {fault[1]}"
                self._halt(goal, message.splitlines()[0], [fault[0], message])
            case "ended" if news["finished"] and self._goal in ("running", "paused"):
                self._goal = "done"

    def _lost(self, error_class: str, message: str) -> None:
        """The controller has ended. Unless it was expected to, the sweep can be resumed."""
        if error_class:
            said = f"\nIts last output:\n{self._last_words}" if self._last_words.strip() else ""
            message = (
                f"sweep `{self._run_state.manifest.name}` is paused: {message.rstrip('.')}. "
                f"Run the cell again, or call resume(), to go on.{said}"
            )
        fault = [error_class, message] if error_class else None
        self._halt("paused", message.partition("\n")[0] or "its job was cancelled", fault)
        self.close()
