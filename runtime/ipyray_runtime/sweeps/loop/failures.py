"""How a trial ended, and the rule that stops a sweep whose trials all fail alike."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ipyray_runtime import errors
from ipyray_runtime.protocol import gateway_pb2 as pb
from ipyray_runtime.protocol.faults import to_error
from ipyray_runtime.sweeps.search_space.entries import without_addresses
from ipyray_runtime.sweeps.store.run_state import RunState, TrialRecord
from ipyray_runtime.sweeps.store.runs import Manifest

FIRST_CONFIGS = 5
_NO_METRIC = "no metric"
_LONGEST = 20_000
_INCIDENTAL = re.compile(r"\btmp\w{8}\b|\bmade by trial \d+|\bdied at [\d:]+")
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|\binf\b|\bnan\b)"
# A shape or an array counts as one number, whatever its length.
_NUMBERS = re.compile(rf"{_NUMBER}(?:,?\s+{_NUMBER})*,?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(slots=True)
class TrialOutcome:
    """How one attempt ended. `refused`: no trial can run, for the reason in `error_class`."""

    kind: Literal["returned", "raised", "cancelled", "timed out", "died", "refused"]
    seconds: float = 0.0
    error_class: str = ""
    message: str = ""
    traceback: str = ""

    @property
    def error(self) -> errors.IpyrayError | None:
        fault = pb.Fault(error=self.error_class, message=self.message)
        return to_error(fault) if fault.error else None


def outcome_of(ending: pb.Ending) -> TrialOutcome:
    seconds, raised = ending.seconds, ending.raised
    if ending.kind in (pb.Ending.DONE, pb.Ending.CANCELLED):
        return TrialOutcome("returned" if ending.kind == pb.Ending.DONE else "cancelled", seconds)
    if ending.kind == pb.Ending.RAISED:
        return TrialOutcome("raised", seconds, raised.type_name, raised.message, raised.traceback)
    outcome = TrialOutcome("raised", seconds, ending.fault.error, ending.fault.message)
    match outcome.error:
        case errors.WorkerDied():
            outcome.kind = "died"
        case errors.RemoteTimeout():
            outcome.kind = "timed out"
        case errors.Unschedulable() | errors.ObjectLost() | errors.ClusterLost():
            outcome.kind = "refused"
    return outcome


def described(outcome: TrialOutcome) -> dict[str, str]:
    error = ": ".join(filter(None, [outcome.error_class, outcome.message]))[:_LONGEST]
    # Our own messages name the trial, its process and the time; temporary folders are random.
    cause = without_addresses(error) if outcome.kind == "raised" else outcome.error_class
    # A message often quotes the numbers that its trial drew.
    cause = "".join(_NUMBERS.sub("#", _INCIDENTAL.sub("", cause)).split())[:1000]
    traceback = _COLOUR.sub("", outcome.traceback)[-_LONGEST:]
    return {"error": error, "traceback": traceback, "cause": cause}


def without_metric(trial: TrialRecord, manifest: Manifest) -> dict[str, str]:
    error = f"It ended {_missing(manifest, trial.metrics)}"
    return {"error": error, "cause": _NO_METRIC}


def reason_to_stop(run_state: RunState, config: int, more: bool) -> str:
    """Why the sweep should stop, now that a trial of `config` has failed; or "".

    `more`: it has further configs to draw.
    """
    if config >= run_state.inherited + FIRST_CONFIGS or run_state.status.forgiven:
        return ""
    first = _first_trials(run_state)
    if more and len(first) < FIRST_CONFIGS * run_state.size:
        return ""
    if any(trial.state != "failed" or trial.cause != first[0].cause for trial in first):
        return ""
    who = "only trial" if len(first) == 1 else f"first {len(first)} trials"
    opening = f"sweep `{run_state.manifest.name}` has stopped: its {who}"
    if first[0].cause == _NO_METRIC:
        seen = {name: None for trial in first for name in trial.metrics}
        return f"{opening} ended {_missing(run_state.manifest, seen)}"
    return f"{opening} failed with {first[0].error}\n\n{first[0].traceback}".rstrip()


def in_doubt(run_state: RunState) -> bool:
    """Whether enough has failed alike that the slowest of the first trials is worth waiting for."""
    counts, wanted = run_state.counts, FIRST_CONFIGS * run_state.size
    if run_state.status.forgiven or counts["failed"] < wanted or run_state.any_done:
        return False
    first = _first_trials(run_state)
    failed = [trial for trial in first if trial.state == "failed"]
    undecided = [trial for trial in first if not (trial.finished or trial.values)]
    alike = len({trial.cause for trial in failed}) <= 1
    return bool(undecided) and alike and len(failed) + len(undecided) == wanted


def _first_trials(run_state: RunState) -> list[TrialRecord]:
    start = run_state.inherited * run_state.size
    return run_state.trials[start : start + FIRST_CONFIGS * run_state.size]


def _missing(manifest: Manifest, reported: Iterable[str]) -> str:
    seen = list(reported)
    metric = next((name for name in manifest.objectives if name not in seen), manifest.metric)
    if "," in metric:
        return f"without reporting `{metric}`. Several objectives take a mode each: --mode max,min."
    if not seen:
        return (
            f"without reporting `{metric}` or anything else. Call tune.report({metric}=...), "
            "or end the cell with the score."
        )
    near = difflib.get_close_matches(metric, seen, 1) or [key for key in seen if metric in key]
    listing = ", ".join(f"`{key}`" for key in seen[:30]) + (", ..." if len(seen) > 30 else "")
    advice = f"Did you mean --metric {near[0]}?" if near else "Name one of them with --metric."
    return f"without reporting `{metric}`. The keys seen were {listing}. {advice}"
