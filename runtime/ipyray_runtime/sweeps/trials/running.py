"""One attempt at a trial, in the process that runs its code.

Its public attributes are also those that Ray Tune's functions read from their session.
"""

import contextlib
import functools
import math
import secrets
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from ipyray_runtime import shipping
from ipyray_runtime.errors import NotSerializable, ObjectLost
from ipyray_runtime.scratch import scratch_directory
from ipyray_runtime.sweeps import checkpoint as checkpoints
from ipyray_runtime.sweeps import metrics
from ipyray_runtime.sweeps.search_space.sites import Site
from ipyray_runtime.sweeps.store import payload_files
from ipyray_runtime.sweeps.trial_spec import CHUNK_BYTES, TrialSpec
from ipyray_runtime.sweeps.trials.channel import LoopChannel
from ipyray_runtime.sweeps.trials.choices import Choices

# A trial that need not hear a verdict still waits this often, so it cannot outrun the loop.
_REPORTS_AHEAD = 200


class Halt(BaseException):
    """Unwinds a trial that is to end now. `except Exception` in its code lets this through."""


class RunningTrial:
    world_rank = None  # By this, Ray tells a Tune trial from a Train worker.

    def __init__(
        self, trial_spec: TrialSpec, line: LoopChannel, namespace: dict[str, Any], sites: list[Site]
    ) -> None:
        self.trial_spec = trial_spec
        self.namespace = namespace
        self.choices = Choices(trial_spec, line, sites, self.store, self._load)
        self.experiment_name = trial_spec.sweep
        self.trial_id = f"{trial_spec.number:05d}"
        self.trial_name = f"{trial_spec.sweep}_{self.trial_id}"
        self.reports = trial_spec.reports
        self.score = trial_spec.score
        self.parting: dict[str, Any] = {}  # the "end" message
        self.returned: dict[str, Any] = {}  # what the cell's last dict holds of --keep
        self._line = line
        self._halted = False
        self._reporting = threading.RLock()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._checkpoint_file = trial_spec.checkpoint

    def report(
        self, reported: Mapping[str, Any], checkpoint: Any = None, final: bool = False
    ) -> None:
        """`final`: the trial has no work left, so there is nothing to prune."""
        trial_spec = self.trial_spec
        with self._reporting:
            if self._halted:
                raise Halt
            flat = metrics.flatten(reported, trial_spec.metric)
            self.reports += 1
            self.score = flat.get(trial_spec.metric, self.score)
            final = final or self._has_reached_stop(flat)
            judged = trial_spec.pruning and trial_spec.metric in flat and not final
            wait = judged or checkpoint is not None or self.reports % _REPORTS_AHEAD == 0
            message = {"metrics": flat, "wait": wait, "final": final}
            if checkpoint is not None:
                message["checkpoint"] = self._send_checkpoint(checkpoint)
            if wait:
                final = not self._line.ask("report", message)["go"] or final
            else:
                self._line.tell("report", message)
            if final:
                self._halted = True
                raise Halt

    @property
    def loaded_checkpoint(self) -> Any:
        """The latest checkpoint, of this attempt or an earlier one."""
        if not self._checkpoint_file:
            return None
        self._scratch = self._scratch or tempfile.TemporaryDirectory(
            dir=scratch_directory("trials")
        )
        folder = Path(self._scratch.name, self._checkpoint_file)
        if not folder.exists():
            with self._fetched(self._checkpoint_file) as file:
                checkpoints.extract(file, folder)
        # Code that has imported Ray Tune may ask for its class.
        kind = getattr(sys.modules.get("ray.tune"), "Checkpoint", checkpoints.Checkpoint)
        return kind.from_directory(str(folder))

    @functools.cached_property
    def trial_dir(self) -> str:
        run = Path(self.trial_spec.folder)
        if not (
            self.trial_spec.folder and run.is_dir()
        ):  # This node does not share the gateway's disk.
            run = Path(tempfile.mkdtemp(dir=scratch_directory("trials")))
        folder = run / "trials" / str(self.trial_spec.number)
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    @property
    def trial_resources(self) -> Any:
        from ipyray_runtime.sweeps import tune

        return tune.PlacementGroupFactory(self.trial_spec.bundles or [self.trial_spec.resources])

    def would_stop(self, reported: Mapping[str, Any]) -> bool:
        """Whether this report, if it were the next, would reach --stop."""
        return self._has_reached_stop({"training_iteration": self.reports + 1, **reported})

    def reserve(self, bundles: list[dict[str, float]], refusal: str = "") -> None:
        """Go on only with these reserved, as Ray's resource dicts; else start again with them.

        `refusal` is what to say if the cluster can never hold them.
        """
        if bundles != self.trial_spec.bundles:
            self.parting |= {"bundles": bundles, "refusal": refusal}
            self._halted = True
            raise Halt

    def store(self, file: str, value: Any, label: str = "") -> bool:
        try:
            payload = shipping.dumps(value, self.namespace, label=label or "config")
        except NotSerializable as error:
            self.parting.setdefault("notes", []).append(str(error))
            return False
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
            payload_files.write(payload, spool)
            spool.seek(0)
            self._line.put(file, spool)
        return True

    def keep(self) -> None:
        trial_spec, score = self.trial_spec, self.score
        if score is None or not math.isfinite(score) or "bundles" in self.parting:
            return
        if trial_spec.bar is not None and (
            score > trial_spec.bar if trial_spec.mode == "min" else score < trial_spec.bar
        ):
            return
        values = self.namespace | self.returned
        for name in trial_spec.keep:
            file = f"kept-{trial_spec.number}-{secrets.token_hex(4)}"
            if name not in values:
                note = f"`{name}` had not been assigned when the trial ended."
                self.parting.setdefault("notes", []).append(note)
            elif self.store(file, values[name], name):
                self.parting.setdefault("kept", {})[name] = file

    def close(self) -> None:
        self._halted = True
        if self._scratch:
            self._scratch.cleanup()
        if self.parting:
            self._line.tell("end", self.parting)

    def _has_reached_stop(self, flat: dict[str, Any]) -> bool:
        known = {"training_iteration": self.reports} | flat
        for key, limit in self.trial_spec.stop.items():
            falls = key == self.trial_spec.metric and self.trial_spec.mode == "min"
            value = metrics.number(known.get(key))
            if value is not None and (value <= limit if falls else value >= limit):
                return True
        return flat.get("done") is True

    def _send_checkpoint(self, checkpoint: Any) -> str:
        file = f"checkpoint-{self.trial_spec.number}-{secrets.token_hex(4)}.tar"
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as spool:
            checkpoints.archive(checkpoint, spool)
            spool.seek(0)
            self._line.put(file, spool)
        self._checkpoint_file = file
        return file

    def _load(self, file: str) -> Any:
        with self._fetched(file) as source:
            return shipping.loads(payload_files.read(source), self.namespace)

    @contextlib.contextmanager
    def _fetched(self, file: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as spool:
            self._line.get(file, spool)
            if not spool.tell():
                raise ObjectLost(
                    f"{file} is missing from the folder of sweep `{self.trial_spec.sweep}`"
                )
            spool.seek(0)
            yield spool
