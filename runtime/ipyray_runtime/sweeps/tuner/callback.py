"""Tells the sweep what Ray Tune's controller does, and gives the controller the sweep's orders."""

import re
import signal
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.result import AUTO_RESULT_KEYS

from ipyray_runtime.engine import resources
from ipyray_runtime.engine.private_autoscaler import find_growth
from ipyray_runtime.engine.private_tuner import Controls
from ipyray_runtime.errors import Unschedulable
from ipyray_runtime.sweeps import metrics, rllib
from ipyray_runtime.sweeps.rllib import results
from ipyray_runtime.sweeps.tuner.artifacts import TrialArtifacts
from ipyray_runtime.sweeps.tuner.wire import Wire

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_STATES = {"PENDING": "pending", "RUNNING": "running", "PAUSED": "paused", "ERROR": "failed"}
_BOOKKEEPING = {*AUTO_RESULT_KEYS, "trial_id", "experiment_tag", "done", "should_checkpoint"}
_OUTPUT_SECONDS = 0.5
_QUIET_SECONDS = 3.0
# Tune's snapshots may take this share of the controller's time.
_SNAPSHOT_SHARE = 0.05


@dataclass
class _Known:
    state: str = ""
    tag: str | None = None  # PBT changes it with the config
    fate: str = "stopped"  # unless Tune says that it is complete
    went_back: bool = True
    digest: results.Digest | None = None


class TunerCallback(tune.Callback):  # type: ignore[misc]
    """All of it runs on the controller's thread."""

    def __init__(
        self,
        wire: Wire,
        artifacts: TrialArtifacts,
        opening: dict[str, str],
        finished: set[str],
        tune_config: Any,
    ) -> None:
        self.halted = False
        self._wire = wire
        self._artifacts = artifacts
        self._opening = opening
        self._finished = finished  # as the sweep knows it, which can be ahead of Tune's snapshot
        self._endless = tune_config.num_samples == -1
        self._known: dict[str, _Known] = {}
        self._open: dict[str, Any] = {}
        self._last_ended: dict[str, Any] = {}
        self._fitting: list[Any] = []
        self._unsaved = False
        self._output_due = self._snapshot_due = 0.0
        self._busy_at: float | None = time.monotonic()

    def began(self, controls: Controls) -> None:
        self._controls = controls
        self._wire.tell(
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
        for order in self._wire.orders():
            if trial := self._open.get(order.get("stop", "")):
                self._controls.stop(trial)
                self._known[trial.trial_id].fate = "stopped"
            self.halted |= "halt" in order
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

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        self._take_new()
        self._follow(trial)
        known, metric = self._known[trial.trial_id], self._opening["metric"]
        if rllib.config_class() and results.is_rllibs(result):
            known.digest = known.digest or results.Digest([metric], steps=None)
            own = known.digest.of(result, trial.config.get("num_env_runners", 0))
        else:
            own = {key: value for key, value in result.items() if key not in _BOOKKEEPING}
            own |= {metric: result[metric]} if metric in result else {}
        count = result.get("training_iteration")
        report = {"metrics": metrics.flatten(own, metric)}
        after = {"after": count - 1} if known.went_back and isinstance(count, int) else {}
        known.went_back = False
        self._wire.tell("report", id=trial.trial_id, **report, **after)

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._known[trial.trial_id].went_back = True

    def on_checkpoint(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._unsaved = True

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        if known := self._known.get(trial.trial_id):
            known.fate = "pruned" if self._controls.was_cut_short(trial) else "done"

    def _take_new(self) -> None:
        for trial in self._controls.trials[len(self._known) :]:
            self._known[trial.trial_id] = _Known(fate="done" if trial.is_finished() else "stopped")
            if trial.trial_id not in self._finished:
                self._check_fit(trial.placement_group_factory.bundles)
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
                news |= _described(self._controls.error_of(trial))
            elif file := self._artifacts.checkpoint(trial):
                news["checkpoint"] = file
        if news:
            self._wire.tell("trial", id=trial.trial_id, **news)

    def _tell_output(self, trial: Any) -> None:
        if text := self._artifacts.output(trial):
            self._wire.tell("output", id=trial.trial_id, text=text)

    def _tell_of_waiting(self, now: float) -> None:
        pending = [trial for trial in self._open.values() if trial.status == "PENDING"]
        if not pending or any(trial.status == "RUNNING" for trial in self._open.values()):
            if self._busy_at is None:
                self._wire.tell("waiting", text="")
            self._busy_at = now
        elif self._busy_at is not None and now - self._busy_at > _QUIET_SECONDS:
            self._busy_at = None
            needs = resources.describe(pending[0].placement_group_factory.required_resources)
            self._wire.tell("waiting", text=f"Ray Tune is waiting for a process with {needs}")

    def _check_fit(self, bundles: list[dict[str, float]]) -> None:
        """Tune would wait for ever."""
        if bundles in self._fitting:
            return
        self._fitting = [*self._fitting[-20:], bundles]
        try:
            resources.check_fits(
                bundles, [node["Resources"] for node in ray.nodes() if node["Alive"]]
            )
        except Unschedulable as error:
            if not any(find_growth(ray.get_runtime_context().gcs_address)):
                raise Unschedulable(f"a trial of its Tuner cannot run: {error}") from None


def _described(error: BaseException | None) -> dict[str, str]:
    if error is None:
        return {"error": "It failed before Ray Tune's controller was last started."}
    # An error in a trainable's constructor is wrapped twice.
    cause = getattr(error, "cause", None) or error
    cause = getattr(cause, "cause", None) or cause
    text = str(cause).strip()
    if isinstance(cause, ray.exceptions.RayActorError):
        return {"error": f"WorkerDied: its process died. {text}", "traceback": text}
    said = f"{type(cause).__name__}: {text}"
    return {"error": said, "traceback": f"{_users_frames(str(error))}{said}\n"}


def _users_frames(report: str) -> str:
    """Ray's worker has no cell's source, and this process has."""
    rays = str(Path(ray.__file__).parent)
    frames = [
        traceback.FrameSummary(file, int(line), function)
        for file, line, function in _FRAME.findall(report)
        if not file.startswith(rays) and "site-packages/ray/" not in file
    ]
    lines = traceback.StackSummary.from_list(frames).format()
    return "".join(["Traceback (most recent call last):\n", *lines])
