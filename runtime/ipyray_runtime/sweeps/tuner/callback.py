"""Tells the sweep what Ray Tune's controller does, and halts it or its trials on request."""

import signal
import time
from dataclasses import dataclass
from typing import Any

from ipyray_runtime.engine import resources, rllib, tune_trials
from ipyray_runtime.engine.private_tuner import ControllerWatcher, Controls
from ipyray_runtime.sweeps import metrics
from ipyray_runtime.sweeps.rllib_results import ResultSummarizer, is_rllibs
from ipyray_runtime.sweeps.tuner.artifacts import TrialArtifacts
from ipyray_runtime.sweeps.tuner.channel import ControllerChannel

_STATES = {"PENDING": "pending", "RUNNING": "running", "PAUSED": "paused", "ERROR": "failed"}
_OUTPUT_SECONDS = 0.5
_QUIET_SECONDS = 3.0
# Tune's snapshots may take this share of the controller's time.
_SNAPSHOT_SHARE = 0.05


@dataclass
class _TrialProgress:
    """What the loop has been told of a trial."""

    state: str = ""
    tag: str | None = None  # PBT changes it with the config
    fate: str = "stopped"  # unless Tune says that it is complete
    went_back: bool = True
    summarizer: ResultSummarizer | None = None


class TunerCallback(ControllerWatcher):
    """All of it runs on the controller's thread."""

    def __init__(
        self,
        channel: ControllerChannel,
        artifacts: TrialArtifacts,
        opening: dict[str, str],
        finished: set[str],
        endless: bool,
    ) -> None:
        self.halted = False
        self._channel = channel
        self._artifacts = artifacts
        self._opening = opening
        self._finished = finished  # as the sweep knows it, which can be ahead of Tune's snapshot
        self._endless = endless
        self._known: dict[str, _TrialProgress] = {}
        self._open: dict[str, Any] = {}
        self._last_ended: dict[str, Any] = {}
        self._unsaved = False
        self._output_due = self._snapshot_due = 0.0
        self._busy_at: float | None = time.monotonic()

    def began(self, controls: Controls) -> None:
        self._controls = controls
        self._channel.tell(
            "began",
            **self._opening,
            total=0 if self._endless else controls.total,
            dimensions=self._artifacts.dimensions(),
            ids=[trial.trial_id for trial in controls.trials],
        )
        for trial in controls.trials:
            if trial.trial_id in self._finished:
                controls.stop(trial)

    def stepped(self) -> None:
        while not self._channel.requests.empty():
            request = self._channel.requests.get()
            if trial := self._open.get(request.get("stop", "")):
                self._controls.stop(trial)
                self._known[trial.trial_id].fate = "stopped"
            self.halted |= "halt" in request
        self._take_new()
        for trial in list(self._open.values()):
            self._follow(trial)
        now = time.monotonic()
        if now >= self._output_due:
            self._output_due = now + _OUTPUT_SECONDS
            self.flush()
            self._tell_of_waiting(now)
        if self._unsaved and now >= self._snapshot_due:
            self._controls.snapshot()
            self._unsaved = False
            self._snapshot_due = now + max(1.0, (time.monotonic() - now) / _SNAPSHOT_SHARE)
        if self.halted:
            signal.raise_signal(signal.SIGUSR1)  # Tune's documented way to save its state and end

    def flush(self) -> None:
        ended, self._last_ended = self._last_ended, {}
        for trial in [*self._open.values(), *ended.values()]:
            self._tell_output(trial)

    def on_trial_result(self, trial: Any, result: Any, **_: Any) -> None:
        self._take_new()
        self._follow(trial)
        known, metric = self._known[trial.trial_id], self._opening["metric"]
        if rllib.config_class() and is_rllibs(result):
            known.summarizer = known.summarizer or ResultSummarizer([metric], steps=None)
            own = known.summarizer.of(result, trial.config.get("num_env_runners", 0))
        else:
            own = tune_trials.reported_part(result)
            own |= {metric: result[metric]} if metric in result else {}
        count = result.get("training_iteration")
        report = {"metrics": metrics.flatten(own, metric)}
        after = {"after": count - 1} if known.went_back and isinstance(count, int) else {}
        known.went_back = False
        self._channel.tell("report", id=trial.trial_id, **report, **after)

    def on_trial_recover(self, trial: Any, **_: Any) -> None:
        self._known[trial.trial_id].went_back = True

    def on_checkpoint(self, trial: Any, **_: Any) -> None:
        self._unsaved = True

    def on_trial_complete(self, trial: Any, **_: Any) -> None:
        if known := self._known.get(trial.trial_id):
            known.fate = "pruned" if self._controls.was_cut_short(trial) else "done"

    def _take_new(self) -> None:
        for trial in self._controls.trials[len(self._known) :]:
            self._known[trial.trial_id] = _TrialProgress(
                fate="done" if trial.is_finished() else "stopped"
            )
            if trial.trial_id not in self._finished:
                tune_trials.check_fits(trial)
                self._open[trial.trial_id] = trial

    def _follow(self, trial: Any) -> None:
        known = self._known[trial.trial_id]
        news: dict[str, Any] = {}
        if known.tag != trial.experiment_tag:
            known.tag, news["config"] = trial.experiment_tag, self._artifacts.config(trial)
        state = _STATES.get(trial.status, known.fate)
        if state != known.state:
            known.state = news["state"] = state
            self._unsaved = True
        if trial.is_finished() and self._open.pop(trial.trial_id, None):
            self._last_ended[trial.trial_id] = trial
            self._tell_output(trial)
            if state == "failed":
                news["outcome"] = tune_trials.outcome_of(self._controls.error_of(trial))
            elif file := self._artifacts.checkpoint(trial):
                news["checkpoint"] = file
        if news:
            self._channel.tell("trial", id=trial.trial_id, **news)

    def _tell_output(self, trial: Any) -> None:
        if text := self._artifacts.output(trial):
            self._channel.tell("output", id=trial.trial_id, text=text)

    def _tell_of_waiting(self, now: float) -> None:
        pending = [trial for trial in self._open.values() if trial.status == "PENDING"]
        if not pending or any(trial.status == "RUNNING" for trial in self._open.values()):
            if self._busy_at is None:
                self._channel.tell("waiting", text="")
            self._busy_at = now
        elif self._busy_at is not None and now - self._busy_at > _QUIET_SECONDS:
            self._busy_at = None
            needs = resources.describe(pending[0].placement_group_factory.required_resources)
            self._channel.tell("waiting", text=f"Ray Tune is waiting for a process with {needs}")
