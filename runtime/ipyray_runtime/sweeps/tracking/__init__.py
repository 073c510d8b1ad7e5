"""Copies a run's trials to MLflow, TensorBoard or W&B, from a process that only reads the journal.

It runs on the notebook's machine, with the user's settings, so no tracker can hold up a sweep.
Each tool has a module here, named as the package that it needs, whose `TRACKER` is its
`TrackerClient`.
"""

import abc
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ipyray_runtime.sweeps.store.runs import Manifest, SweepRun, write_atomically

TOOLS = ("mlflow", "tensorboard", "wandb")


@dataclass(frozen=True)
class TrackedTrial:
    key: str  # of this writing of it: a trial that is written again gets another
    number: int
    started: float | None


class TrialWriter(abc.ABC):
    """One open run of a tracker."""

    @abc.abstractmethod
    def configure(self, config: dict[str, Any]) -> None:
        """With all that is known of it, which grows as the trial reaches its ranges."""

    @abc.abstractmethod
    def log(self, reports: dict[int, dict[str, Any]]) -> None:
        """By step, from 1."""

    @abc.abstractmethod
    def close(self, state: str, score: float | None) -> None: ...


class TrackerClient(abc.ABC):
    """Making one contacts nothing. `destination` tells it from the same tool in another place."""

    destination: str

    @abc.abstractmethod
    def __init__(self, manifest: Manifest, place: str) -> None: ...

    @abc.abstractmethod
    def open(self, trial: TrackedTrial) -> TrialWriter: ...

    @abc.abstractmethod
    def remove(self, trial: TrackedTrial) -> None:
        """Whatever there is of it, which may be nothing."""


def folder_of(run: SweepRun) -> Path:
    folder = run.folder / "tracked"
    folder.mkdir(exist_ok=True)
    return folder


def write_progress(run: SweepRun, tool: str, *, through: int = 0, problem: str = "") -> None:
    """`through`: how many of the journal's bytes the tracker has."""
    text = json.dumps({"through": through, "problem": problem})
    write_atomically(folder_of(run) / f"{tool}.json", [text.encode()])


def progress(run: SweepRun, tool: str) -> dict[str, Any]:
    file = run.folder / "tracked" / f"{tool}.json"
    return dict(json.loads(file.read_bytes())) if file.exists() else {"through": 0, "problem": ""}
