"""A trial as a run of W&B's, in a group for its sweep. The place is a project."""

import shutil
from pathlib import Path
from typing import Any

import wandb

from ipyray_runtime.sweeps.store.runs import Manifest
from ipyray_runtime.sweeps.tracking import TrackedTrial, TrackerClient, TrialWriter


class _Wandb(TrackerClient):
    def __init__(self, manifest: Manifest, place: str) -> None:
        self._manifest = manifest
        self._settings = settings = wandb.setup().settings
        self._project = place or settings.project or manifest.name
        self._offline = settings.mode in ("offline", "dryrun", "disabled")
        where = settings.wandb_dir if self._offline else settings.base_url
        self.destination = f"{settings.mode} {where} {settings.entity} {self._project}"

    def open(self, trial: TrackedTrial) -> TrialWriter:
        # This process's output and machine say nothing of the trial's.
        quiet = wandb.Settings(console="off", x_disable_stats=True, x_disable_meta=True)
        run = wandb.init(
            project=self._project,
            group=self._manifest.id,
            name=f"{self._manifest.name}-{trial.number}",
            id=trial.key,
            reinit="create_new",
            settings=quiet,
        )
        return _Run(run)

    def remove(self, trial: TrackedTrial) -> None:
        if not self._offline:
            api, settings = wandb.Api(), self._settings
            entity = settings.entity or api.default_entity
            if any(project.name == self._project for project in api.projects(entity)):
                for run in api.runs(f"{entity}/{self._project}", {"name": trial.key}):
                    run.delete()
        for folder in Path(self._settings.wandb_dir).glob(f"*run-*-{trial.key}"):
            shutil.rmtree(folder)


class _Run(TrialWriter):
    def __init__(self, run: Any) -> None:
        self._run = run

    def configure(self, config: dict[str, Any]) -> None:
        self._run.config.update(config, allow_val_change=True)

    def log(self, reports: dict[int, dict[str, Any]]) -> None:
        for step, report in reports.items():
            self._run.log(dict(report), step=step, commit=True)

    def close(self, state: str, score: float | None) -> None:
        self._run.summary.update({"ipyray/state": state, "ipyray/score": score})
        self._run.finish(exit_code=int(state in ("failed", "diverged")))


TRACKER = _Wandb
