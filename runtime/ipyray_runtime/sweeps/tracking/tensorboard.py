"""A trial as a folder of TensorBoard's events. The place is the log directory."""

import shutil
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from ipyray_runtime.log import suppress
from ipyray_runtime.sweeps import metrics
from ipyray_runtime.sweeps.store.runs import Manifest
from ipyray_runtime.sweeps.tracking import TrackedTrial, TrackerClient, TrialWriter


class _TensorBoard(TrackerClient):
    def __init__(self, manifest: Manifest, place: str) -> None:
        # `runs` is where PyTorch's SummaryWriter writes too.
        self._folder = Path(place or "runs", manifest.id).expanduser().absolute()
        self.destination = str(self._folder)

    def open(self, trial: TrackedTrial) -> TrialWriter:
        return _Run(self._folder / f"trial-{trial.number}", trial)

    def remove(self, trial: TrackedTrial) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder / f"trial-{trial.number}")


class _Run(TrialWriter):
    def __init__(self, folder: Path, trial: TrackedTrial) -> None:
        self._writer = EventFileWriter(str(folder))
        self._name = f"{folder.parent.name}/{folder.name}"
        self._started = trial.started
        self._config: dict[str, Any] = {}

    def configure(self, config: dict[str, Any]) -> None:
        self._config = config  # A session has one set of hparams, so they go with its end.

    def log(self, reports: dict[int, dict[str, Any]]) -> None:
        for step, report in reports.items():
            summary = Summary()
            for name, value in report.items():
                if (number := metrics.number(value)) is not None:
                    summary.value.add(tag=name, simple_value=number)
            self._add(summary, step)
        self._writer.flush()

    def close(self, state: str, score: float | None) -> None:
        hparams = {name: "None" if it is None else it for name, it in self._config.items()}
        self._add(summary_v2.hparams_pb(hparams, self._name, self._started))
        failed = state in ("failed", "diverged")
        end = plugin_data_pb2.HParamsPluginData()
        end.session_end_info.status = api_pb2.STATUS_FAILURE if failed else api_pb2.STATUS_SUCCESS
        end.session_end_info.end_time_secs = time.time()
        ending = Summary()
        ending.value.add(
            tag=metadata.SESSION_END_INFO_TAG,
            metadata=metadata.create_summary_metadata(end),
            tensor=metadata.NULL_TENSOR,
        )
        self._add(ending)
        self._add(text_pb("ipyray/state", state))
        self._writer.close()

    def _add(self, summary: Any, step: int = 0) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))


TRACKER = _TensorBoard
