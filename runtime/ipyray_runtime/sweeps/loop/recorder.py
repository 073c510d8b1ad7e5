"""What a sweep records in its journal, whoever schedules its trials. It does no I/O itself."""

import abc
import math
from typing import Any

from ipyray_runtime.errors import IpyrayError, SweepFailed
from ipyray_runtime.protocol.rows import TrialState
from ipyray_runtime.sweeps.loop import failures
from ipyray_runtime.sweeps.loop.search import Search
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.store.retention import FileRetention
from ipyray_runtime.sweeps.store.run_state import SweepState, TrialRecord

_WORST_FIRST = ("failed", "diverged", "stopped", "pruned", "done")


class RunRecorder(abc.ABC):
    """Its public methods are the commands. `goal` is the state that the sweep is heading for."""

    def __init__(self, writer: JournalWriter, search: Search | None) -> None:
        self.run_state = writer.run_state
        self.search = search
        self.to_discard: list[str] = []  # files, once the records have been committed
        self.was_running = self.run_state.status.state == "running"
        self.goal: SweepState = "paused" if self.was_running else self.run_state.status.state
        self._note = writer.note
        self._retention = FileRetention(self.run_state)
        for trial in self.run_state.trials:
            if trial.state == "running":  # when the last loop was cut off
                seconds = trial.seconds_at(self.run_state.updated)
                self._set(trial, state="paused", seconds=seconds, since=None)

    @abc.abstractmethod
    def configure(self, settings: dict[str, Any]) -> None: ...
    @abc.abstractmethod
    def add(self, count: int) -> None: ...
    @abc.abstractmethod
    def enqueue(self, fixed: dict[str, Any]) -> int: ...
    @abc.abstractmethod
    def retry(self) -> None: ...
    @abc.abstractmethod
    def stop_trial(self, trial: TrialRecord) -> None: ...

    def resume(self) -> None:
        fields: dict[str, Any] = {"state": "running", "detail": "", "fault": None}
        if self.goal != "paused":
            forgiven = self.run_state.status.forgiven or self.goal == "failed"
            fields |= {"spent": 0.0, "forgiven": forgiven}
        self.goal = "running"
        self._note("sweep", fields)

    def halt(self, goal: SweepState, detail: str = "", error: IpyrayError | None = None) -> bool:
        """The sweep is in the state `goal` once its trials have ended. False if it is too late."""
        if self.goal != "running" and not (self.goal == "paused" and goal == "stopped"):
            return False
        self.goal = goal
        fault = [type(error).__name__, str(error)] if error else None
        detail = detail or str(error or "").partition("\n")[0]
        self._note("sweep", {"detail": detail, "fault": fault})
        return True

    def note_variables(self, read: list[str]) -> None:
        """Environment variables that the run's code has read."""
        known = self.run_state.status.variables_read
        if (every := sorted({*known, *read})) != known:
            self._note("sweep", {"variables_read": every})

    def _set(self, trial: TrialRecord, **fields: Any) -> None:
        self._note("trial", trial.number, fields)

    def _finish(self, trial: TrialRecord, state: TrialState, **fields: Any) -> None:
        assert self.search
        scores = self.run_state.scores(trial)
        if state == "done" and None in scores:
            state = "failed"
            fields |= failures.without_metric(trial, self.run_state.manifest)
        elif state in ("done", "pruned") and not all(math.isfinite(it or 0.0) for it in scores):
            state = "diverged"
        self._set(trial, state=state, **fields)
        config = trial.number // self.run_state.size
        siblings = self.run_state.trials_of(config)
        if all(sibling.finished for sibling in siblings):
            worst = min((sibling.state for sibling in siblings), key=_WORST_FIRST.index)
            self.search.finish(config, worst, self.run_state.means(config))
            for loser in self._retention.admit(config):
                self.to_discard.extend(loser.files)
                self._set(loser, kept={}, checkpoint=None, best_checkpoint=None)
        if state == "failed" and (
            message := failures.reason_to_stop(self.run_state, config, self._can_draw())
        ):
            self.halt("failed", error=SweepFailed(message))

    def _can_draw(self) -> bool:
        return bool(self.run_state.undrawn)
