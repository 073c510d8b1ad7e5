"""Decides which trials run, again or at all. `--scheduler` is another thing: Optuna's pruner."""

import collections
import math
import statistics
from typing import Any

from ipyray_runtime.errors import IpyrayError, Unschedulable
from ipyray_runtime.protocol.rows import TrialState
from ipyray_runtime.sweeps.loop import failures
from ipyray_runtime.sweeps.loop.failures import TrialOutcome
from ipyray_runtime.sweeps.loop.notices import Notices
from ipyray_runtime.sweeps.loop.optuna_calls import OptunaCalls
from ipyray_runtime.sweeps.loop.recorder import RunRecorder
from ipyray_runtime.sweeps.loop.search import Search, is_judged_at
from ipyray_runtime.sweeps.loop.suggester import ParamSuggester
from ipyray_runtime.sweeps.store import retention
from ipyray_runtime.sweeps.store.journal import JournalWriter
from ipyray_runtime.sweeps.store.run_state import Saved, SweepState, TrialRecord
from ipyray_runtime.sweeps.trial_spec import TrialSpec

# A dead worker is seldom the trial's own doing, so it is retried unless --retries says otherwise.
RETRIES_AFTER_DEATH = 2
# A trial that is told to end and does not is cancelled after this long.
GRACE_SECONDS = 3.0
# Enough quick trials are queued to keep the workers busy for this long.
_QUEUE_SECONDS = 0.05
_MOST_QUEUED_PER_SLOT = 32


class SweepScheduler(RunRecorder):
    """Commands and trials' events come in; records, and trials to launch or cancel, go out."""

    search: Search

    def __init__(self, writer: JournalWriter, search: Search) -> None:
        super().__init__(writer, search)
        self.suggester = ParamSuggester(writer, search)
        self.suggester.configure()
        self.notices = Notices()
        self._optuna = OptunaCalls(writer, search)
        self.slots = 1  # how many trials the cluster can run at once
        self.launched: set[int] = set()  # and not yet ended
        self.typical_seconds: float | None = None
        self._to_launch: list[TrialSpec] = []
        self._to_cancel: list[int] = []
        self._waiting: collections.deque[int] = collections.deque()
        self._deadlines: dict[int, float] = {}
        # Trials that will run again. What an interrupted one still does is not to be trusted:
        # scikit-learn, for one, catches KeyboardInterrupt and returns a half-fitted model.
        self._to_rerun: set[int] = set()
        self._clock: float | None = None
        for trial in self.run_state.trials:
            if trial.fate and not trial.finished:
                self._finish(trial, trial.fate)
            elif not trial.finished:
                self._waiting.append(trial.number)

    # ------------------------------------------------------------ commands

    def resume(self) -> None:
        if self.goal == "running":
            return
        super().resume()
        for trial in self.run_state.trials:
            if trial.state == "stopped" and trial.fate is None:
                self._set(trial, state="pending")
                self._waiting.append(trial.number)

    def halt(self, goal: SweepState, detail: str = "", error: IpyrayError | None = None) -> bool:
        if isinstance(error, Unschedulable) and (refusal := self.run_state.status.refusal):
            detail, error = refusal, Unschedulable(refusal)
        if halted := super().halt(goal, detail, error):
            self._to_cancel.extend(self.launched)
            self._to_rerun |= self.launched
        return halted

    def configure(self, settings: dict[str, Any]) -> None:
        """A cell was run. A higher `--samples` counts the trials that were added by hand."""
        status, settings = self.run_state.status, dict(settings)
        inherited = settings.pop("inherited", [])
        grid_size = math.prod(self.run_state.grid().values())
        more = (settings.get("samples", 0) - status.samples) * grid_size
        if (self.run_state.configs and more <= 0) or "samples" not in settings:
            settings = {**settings, "samples": status.samples}
        self._note("sweep", {**settings, "extra": max(0, status.extra - max(0, more))})
        if not self.run_state.configs:
            self.suggester.inherit(inherited)
        self.suggester.configure()

    def add(self, count: int) -> None:
        run_state, status = self.run_state, self.run_state.status
        going = self.goal in ("running", "paused")
        wanted = run_state.drawn + run_state.undrawn * going + count
        extra = wanted - status.samples * math.prod(run_state.grid().values())
        self._note("sweep", {"extra": extra, "unlimited": status.unlimited and going})
        if count:
            self._note("sweep", {"unimproved": 0, "stop_asked": False})
        if self.goal != "paused":
            self.resume()

    def enqueue(self, fixed: dict[str, Any]) -> int:
        numbers = self.suggester.new_config(fixed)
        self._waiting.extendleft(reversed(numbers))
        if self.goal != "paused":
            self.add(0)
        return numbers[0]

    def retry(self) -> None:
        """The failed trials run again, under their numbers, from any checkpoint that they have."""
        for trial in [trial for trial in self.run_state.trials if trial.state == "failed"]:
            config = trial.number // self.run_state.size
            if all(sibling.finished for sibling in self.run_state.trials_of(config)):
                self._note("retry", config)
                self._retention.forget(config)
            notes = [*trial.notes[-9:], f"Retried by hand after {trial.error}"]
            self._set(trial, state="pending", notes=notes, fate=None, failures=0, feasible=True)
            self._set(trial, error="", traceback="", cause="")
            self._waiting.append(trial.number)
        self.search.reload()
        if self.goal == "failed":
            self.resume()
        elif self.goal != "paused":
            self.add(0)

    def stop_trial(self, trial: TrialRecord) -> None:
        self._end_as(trial, "stopped")

    # ------------------------------------------------------------ events

    def started(self, number: int, now: float) -> None:
        trial = self.run_state.trials[number]
        if trial.reports:
            self._note("rewind", number)
        self._set(trial, state="running", started=trial.started or now, since=now)

    def reported(self, number: int, report: dict[str, Any], now: float) -> bool:
        """Returns whether the trial may go on."""
        trial = self.run_state.trials[number]
        if trial.fate or number in self._to_rerun:
            self.to_discard.extend(filter(None, [report.get("checkpoint")]))
            return False
        scores = len(trial.values)
        self._note("report", number, report["metrics"])
        if file := report.get("checkpoint"):
            saved = Saved(file=file, reports=trial.reports, values=len(trial.values))
            before = trial.checkpoint_files
            best = retention.best_checkpoint(self.run_state, trial, saved)
            self._set(trial, checkpoint=saved, best_checkpoint=best)
            self.to_discard.extend(before - trial.checkpoint_files)
        if len(trial.values) > scores and self._is_pruned(trial, report):
            self._prune(trial)
            self._deadlines[number] = now + GRACE_SECONDS
        return trial.fate is None

    def call_optuna(self, number: int, call: dict[str, Any]) -> dict[str, Any]:
        method = getattr(self._optuna, call["method"])
        return {"value": method(self.run_state.trials[number], *call["arguments"])}

    def used(self, number: int, usage: dict[str, list[str]]) -> None:
        self.note_variables(usage.get("read", []))
        trial = self.run_state.trials[number]
        for file in usage.get("wrote", []):
            if notice := self.notices.wrote(number, file):
                self._set(trial, notes=[*trial.notes, notice])

    def ending(self, number: int, fields: dict[str, Any]) -> None:
        """A trial's last message: what it kept, or the bundles without which it cannot run."""
        if refusal := fields.pop("refusal", ""):
            self._note("sweep", {"refusal": refusal})
        if "bundles" in fields:
            self._note("sweep", {"bundles": fields["bundles"]})
            self.suggester.bundles[number] = fields.pop("bundles")
            self._to_rerun.add(number)
        trial = self.run_state.trials[number]
        trusted = not (trial.fate or number in self._to_rerun)
        if fields.pop("pruned", False) and trusted:
            self._prune(trial)
        for name, why in fields.pop("unkept", {}).items():
            self.notices.not_kept(number, name, why)
        if "notes" in fields:
            fields["notes"] = list(dict.fromkeys([*trial.notes, *fields["notes"]]))
        if "kept" in fields:
            self.to_discard.extend(trial.kept.values())
            fields["keeps_links"] = True
        self._set(trial, **fields)

    def ended(self, number: int, outcome: TrialOutcome, now: float) -> None:
        trial = self.run_state.trials[number]
        self.launched.discard(number)
        self._deadlines.pop(number, None)
        seconds = outcome.seconds or (now - trial.since if trial.since else 0.0)
        timing = {"seconds": trial.seconds + seconds, "since": None}
        if outcome.kind == "refused":
            self.halt("paused", outcome.message, outcome.error)
        if trial.fate:
            self._finish(trial, trial.fate, **timing)
        elif outcome.kind in ("cancelled", "refused") or number in self._to_rerun:
            again = self.goal == "running" or trial.state != "running"
            was = "pending" if trial.state == "running" else trial.state
            self._set(trial, state=was if again else "paused", **timing)
            self._waiting.appendleft(number)
        elif outcome.kind == "returned":
            self.typical_seconds = 0.8 * (self.typical_seconds or seconds) + 0.2 * seconds
            self._finish(trial, "done", **timing)
        elif trial.failures < self._retries(outcome):
            notes = [*trial.notes[-9:], f"Retried after {outcome.error_class}: {outcome.message}"]
            self._set(trial, state="pending", failures=trial.failures + 1, notes=notes, **timing)
            self._waiting.appendleft(number)
        else:
            self._finish(trial, "failed", **timing, **failures.described(outcome))
        self._to_rerun.discard(number)

    def advance(self, now: float) -> None:
        """Call after each round of events and commands, and a few times a second."""
        for number in [n for n, deadline in self._deadlines.items() if now >= deadline]:
            del self._deadlines[number]
            self._to_cancel.append(number)
        self._charge_budget(now)
        if self.goal == "running":
            self._launch()
            if not (self.launched or self.has_more()):
                self.goal = "done"
                if self.suggester.has_undrawn() and (why := self.suggester.why_not_draw()):
                    self._note("sweep", {"detail": why})
                    self.notices.unsent.append(
                        f"`{self.run_state.manifest.name}` has ended: {why}."
                    )
        if self.goal != "running" and not self.launched:
            self._settle()

    def take_decisions(self) -> tuple[list[TrialSpec], list[int]]:
        """The trials to launch and to cancel, once the records have been committed."""
        decisions = self._to_launch, self._to_cancel
        self._to_launch, self._to_cancel = [], []
        return decisions

    def has_more(self) -> bool:
        return bool(self._waiting) or self._can_draw()

    def wants_more(self) -> bool:
        window = self._window()
        # Quick trials are launched many at once, so that the gateway can make batches of them.
        quick = window > 4 * self.slots and self.run_state.status.concurrency is None
        together = (window - self.slots) * 2 // 3 if quick else 0
        return self._can_launch(window - together)

    def _can_launch(self, window: int) -> bool:
        if self.goal != "running" or len(self.launched) >= window:
            return False
        return bool(self._waiting) or (self.has_more() and not failures.in_doubt(self.run_state))

    # ------------------------------------------------------------ inside

    def _can_draw(self) -> bool:
        return self.suggester.has_undrawn() and not self.suggester.why_not_draw()

    def _retries(self, outcome: TrialOutcome) -> int:
        asked = self.run_state.status.retries
        if outcome.kind == "died":
            return RETRIES_AFTER_DEATH if asked is None else asked
        return (asked or 0) if outcome.kind == "raised" else 0

    def _is_pruned(self, trial: TrialRecord, report: dict[str, Any]) -> bool:
        """A report with a `step` is Optuna's, and only recorded: its trial asks for the verdict."""
        count, config = len(trial.values), trial.number // self.run_state.size
        if (step := report.get("step", count if is_judged_at(count) else None)) is None:
            return False
        siblings = [t for t in self.run_state.trials_of(config) if t.state != "failed"]
        values = [t.values[count - 1] for t in siblings if len(t.values) >= count]
        # Never on one seed's luck; but seeds that cannot run side by side are not waited for.
        side_by_side = min(self.slots, self.run_state.status.concurrency or self.slots)
        if len(values) < min(len(siblings), max(2, side_by_side)):
            return False
        mean = statistics.fmean(values) if all(map(math.isfinite, values)) else math.nan
        spared = report["final"] or "step" in report or count < self.run_state.manifest.grace
        return self.search.judge(config, step, mean, may_prune=not spared)

    def _prune(self, trial: TrialRecord) -> None:
        """The trial ends by itself, and the config's other seeds are ended."""
        self._set(trial, fate="pruned")
        for sibling in self.run_state.trials_of(trial.number // self.run_state.size):
            if sibling.state == "done":
                self._set(sibling, state="pruned")
            self._end_as(sibling, "pruned")

    def _end_as(self, trial: TrialRecord, fate: TrialState) -> None:
        if trial.finished or trial.fate:
            return
        self._set(trial, fate=fate)
        if trial.number in self.launched:
            self._to_cancel.append(trial.number)
        else:
            self._waiting.remove(trial.number)
            self._finish(trial, fate)

    def _finish(self, trial: TrialRecord, state: TrialState, **fields: Any) -> None:
        self.suggester.bundles.pop(trial.number, None)
        if (best := trial.best_checkpoint) and state != "failed":
            self.to_discard.extend(trial.checkpoint_files - {best["file"]})
            fields |= {"checkpoint": best, "best_checkpoint": None}
            if best["values"] != trial.scored_at + 1:
                self.notices.best_not_saved(trial.number)
        super()._finish(trial, state, **fields)
        self.notices.ended(trial, self.run_state)

    def _charge_budget(self, now: float) -> None:
        status = self.run_state.status
        if self.goal != "running" or status.budget is None:
            self._clock = None
            return
        self._clock = self._clock or now
        spent = status.spent + now - self._clock
        if now - self._clock >= max(1.0, status.budget / 100) or spent >= status.budget:
            self._note("sweep", {"spent": spent})
            self._clock = now
        if spent >= status.budget:
            self.halt("stopped", f"its budget of {status.budget:g} s has run out")

    def _window(self) -> int:
        """How many trials may be launched. Those beyond the slots wait in Ray's queue."""
        limit = self.run_state.status.concurrency
        if limit is not None and limit <= self.slots:
            return limit
        queued = 0
        patient = self.run_state.status.patience is not None
        if not (self.search.learns or patient) and self.typical_seconds is not None:
            each = math.ceil(_QUEUE_SECONDS / max(self.typical_seconds, 1e-4))
            queued = self.slots * min(each, _MOST_QUEUED_PER_SLOT)
        # Until one trial has succeeded, the first five may yet turn out to be all.
        queued = queued if self.run_state.any_done else 0
        return limit or self.slots + queued

    def _launch(self) -> None:
        wanted = self.wants_more()
        while wanted and self._can_launch(self._window()):
            drawn = not self._waiting
            if drawn:
                self._waiting.extend(self.suggester.new_config(None))
            number = self._waiting.popleft()
            self.launched.add(number)
            self._to_launch.append(self.suggester.trial_spec(number))
            if drawn and self.search.learns:
                break  # A sampler can be slow: this trial starts before the next is drawn.

    def _settle(self) -> None:
        if self.goal in ("stopped", "failed"):
            for trial in [self.run_state.trials[number] for number in self._waiting]:
                if trial.started is None:
                    self._set(trial, state="stopped")  # With no fate, `resume` takes it up again.
                else:
                    self._set(trial, fate="stopped")
                    self._finish(trial, "stopped")
            self._waiting.clear()
        if self.run_state.status.state != self.goal:
            self._note("sweep", {"state": self.goal})
