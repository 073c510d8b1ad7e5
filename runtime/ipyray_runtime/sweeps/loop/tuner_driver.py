"""The loop of a `--tuner` sweep. Its job has one part: the controller of sweeps/tuner."""

import json
import math
import time
from typing import Any

from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol import sweeps_pb2 as spb
from ipyray_runtime.protocol.faults import to_error
from ipyray_runtime.sweeps.loop.driver import LoopDriver
from ipyray_runtime.sweeps.loop.failures import TrialOutcome, outcome_of
from ipyray_runtime.sweeps.loop.pipe import GatewayPipe
from ipyray_runtime.sweeps.loop.trial_job import TrialJob
from ipyray_runtime.sweeps.loop.tuner_recorder import TunerRecorder
from ipyray_runtime.sweeps.store import transcripts
from ipyray_runtime.sweeps.store.journal import JournalWriter

# For Tune to save its state and end its trials. Then its controller is killed.
_HALT_SECONDS = 12.0
_STARTING = "starting Ray Tune's controller"


class TunerDriver(LoopDriver[TunerRecorder]):
    def __init__(self, writer: JournalWriter, pipe: GatewayPipe) -> None:
        super().__init__(writer, pipe, TunerRecorder(writer))
        self._began = False  # Tune's controller is at work
        self._kill_at = math.inf
        self._last_stderr = ""

    def _advance(self) -> bool:
        recorder = self._recorder
        while recorder.to_stop:
            self._tell(stop=recorder.to_stop.pop())
        if self._job is None:
            if recorder.settle(time.time()):
                self._start()
        elif recorder.goal not in ("running", "done") and self._kill_at == math.inf:
            self._tell(halt=True)
            self._kill_at = time.monotonic() + _HALT_SECONDS * self._began
        if self._job and time.monotonic() >= self._kill_at:
            self._job.cancel(0)
        return self._job is not None

    def _start(self) -> None:
        run_state = self._writer.run_state
        experiment = {
            "metric": run_state.manifest.metric,
            "mode": run_state.manifest.mode,
            "folder": str(self._run.folder),
            "name": run_state.status.experiment,
            "finished": [trial.tune_id for trial in run_state.trials if trial.finished],
        }
        # After a break Tune draws on, and must not draw its first configs over again.
        seed = (run_state.manifest.seed + len(run_state.trials)) % 2**32
        self._job = TrialJob(self._run, self._pipe)
        self._job.spec.ClearField("resources")  # Tune's trials reserve their own.
        self._job.launch(0, seed, json.dumps(experiment).encode(), [], "Ray Tune's controller")
        self._publisher.waiting_for, self._began, self._kill_at = _STARTING, False, math.inf

    def _tell(self, **request: Any) -> None:
        if self._job and self._job.position:
            self._job.tell(0, json.dumps(request).encode())

    def _take(self, event: pb.Event, job: TrialJob) -> None:
        match event.WhichOneof("what"):
            case "message":
                self._hear(event.message.topic, json.loads(event.message.body))
            case "output" if event.output.kind == pb.Output.STDERR:
                self._last_stderr = (self._last_stderr + event.output.text)[-1500:]
            case "output" if event.output.kind == pb.Output.STDOUT and event.output.text.strip():
                self._pipe.send(spb.LoopMessage(notice=event.output.text.strip()[-2000:]))
            case "waiting":
                self._publisher.waiting_for = event.waiting or _STARTING
            case "ending":
                self._job_ended(outcome_of(event.ending).error)

    def _hear(self, topic: str, news: dict[str, Any]) -> None:
        recorder = self._recorder
        if outcome := TrialOutcome(**news["outcome"]) if "outcome" in news else None:
            self._pipe.note_error(outcome.error_class, outcome.message)
        match topic:
            case "began":
                self._began, self._publisher.waiting_for = True, ""
                recorder.began(news, time.time())
            case "trial":
                recorder.changed(news, outcome, time.time())
            case "report":
                recorder.reported(news)
            case "output":
                output = pb.Output(kind=pb.Output.STDOUT, text=news["text"])
                transcripts.append(self._run, recorder.by_id[news["id"]].number, output)
            case "waiting":
                self._publisher.waiting_for = news["text"]
            case "ended" if fault := news.get("fault"):
                said = f"sweep `{self._run.manifest.name}` has stopped: {fault['message']}"
                error = to_error(pb.Fault(error=fault["error"], message=said))
                recorder.halt("failed" if isinstance(error, SweepFailed) else "paused", "", error)
            case "ended" if news["finished"] and recorder.goal in ("running", "paused"):
                recorder.goal = "done"

    def _job_ended(self, error: IpyrayError | None) -> None:
        """Unless the controller was expected to end, the sweep can be resumed."""
        if error:
            said = f"\nIts last output:\n{self._last_stderr}" if self._last_stderr.strip() else ""
            error = type(error)(
                f"sweep `{self._run.manifest.name}` is paused: {str(error).rstrip('.')}. "
                f"Run the cell again, or call resume(), to go on.{said}"
            )
        if self._recorder.goal == "running":
            self._recorder.halt("paused", "" if error else "its job was cancelled", error)
        self._close_job()
