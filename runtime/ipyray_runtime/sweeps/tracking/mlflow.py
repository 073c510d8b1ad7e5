"""A trial as a run of MLflow's. The place is a tracking URI."""

import functools
import os
import re
import time
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag

from ipyray_runtime.sweeps import metrics
from ipyray_runtime.sweeps.store.runs import Manifest
from ipyray_runtime.sweeps.tracking import TrackedTrial, TrackerClient, TrialWriter

_STATUSES = {"done": "FINISHED", "failed": "FAILED", "diverged": "FAILED"}


class _Mlflow(TrackerClient):
    def __init__(self, manifest: Manifest, place: str) -> None:
        self._manifest = manifest
        self._uri = place or mlflow.get_tracking_uri()
        # `mlflow.set_experiment` in the notebook sets this variable. An id is one server's.
        self._id = None if place else os.environ.get("MLFLOW_EXPERIMENT_ID")
        self._name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or manifest.name
        self.destination = f"{self._uri} {self._id or self._name}"

    @functools.cached_property
    def _client(self) -> Any:
        return mlflow.MlflowClient(self._uri)

    @functools.cached_property
    def _experiment(self) -> str:
        if self._id:
            return self._id
        found = self._client.get_experiment_by_name(self._name)
        return str(found.experiment_id if found else self._client.create_experiment(self._name))

    def open(self, trial: TrackedTrial) -> TrialWriter:
        made = self._client.create_run(
            self._experiment,
            start_time=int(1000 * (trial.started or time.time())),
            run_name=f"{self._manifest.name}-{trial.number}",
            tags={
                "ipyray.sweep": self._manifest.id,
                "ipyray.trial": str(trial.number),
                "ipyray.key": trial.key,
            },
        )
        return _Run(self._client, made.info.run_id)

    def remove(self, trial: TrackedTrial) -> None:
        for run in self._client.search_runs(
            [self._experiment], f"tags.`ipyray.key` = '{trial.key}'"
        ):
            self._client.delete_run(run.info.run_id)


class _Run(TrialWriter):
    def __init__(self, client: Any, run_id: str) -> None:
        self._client = client
        self._id = run_id

    def configure(self, config: dict[str, Any]) -> None:
        params = [Param(_key(name), str(value)) for name, value in config.items()]
        self._client.log_batch(self._id, params=params, synchronous=True)

    def log(self, reports: dict[int, dict[str, Any]]) -> None:
        now = int(1000 * time.time())
        values = [
            Metric(_key(name), float(number), now, step)
            for step, report in reports.items()
            for name, value in report.items()
            if (number := metrics.number(value)) is not None
        ]
        self._client.log_batch(self._id, metrics=values, synchronous=True)

    def close(self, state: str, score: float | None) -> None:
        tags = [RunTag("ipyray.state", state), RunTag("ipyray.score", str(score))]
        self._client.log_batch(self._id, tags=tags, synchronous=True)
        self._client.set_terminated(self._id, _STATUSES.get(state, "KILLED"))


def _key(name: str) -> str:
    """MLflow takes a name only if it is also a tidy relative path."""
    parts = (re.sub(r"[^\w .-]|^\.+|^$", "_", part) for part in name[:240].split("/"))
    return "/".join(parts)


TRACKER = _Mlflow
